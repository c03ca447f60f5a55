"""The quality gate, and comparisons between runs."""
