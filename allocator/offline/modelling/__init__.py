"""The models that explain a result: regression, joint tests, categories and causal graphs."""
