"""Translation quality metrics and significance tests."""
