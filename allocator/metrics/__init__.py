"""One file a metric type: how two variants are contrasted, and the posterior of the mean."""
