"""Plotly figures, for the dashboard and the report."""
