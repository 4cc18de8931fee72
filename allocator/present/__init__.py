"""Results as people read them: the status document, its one view, charts and the report."""
