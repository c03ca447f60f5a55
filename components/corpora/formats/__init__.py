"""One reader for each corpus file format."""
