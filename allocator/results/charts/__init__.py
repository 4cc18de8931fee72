"""Charts as plain Plotly figures, for the dashboard and the report. `figures.charts` gives them all."""
