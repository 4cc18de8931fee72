"""Results as people read them: the status document, sentences, number formats, charts and the report."""
