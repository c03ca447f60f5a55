"""Measures Backwords beside other toolkits. See docs/performance.md."""
