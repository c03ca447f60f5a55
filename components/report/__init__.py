"""The report of a run: metrics.json, and the HTML page that presents it."""
