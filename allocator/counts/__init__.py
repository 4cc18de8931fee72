"""`Counts`, the one value between where data comes from and the statistics, and how rows become it."""
