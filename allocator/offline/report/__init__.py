"""One self-contained HTML page, for a live experiment or a file. `page.report` gives it."""
