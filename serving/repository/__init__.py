"""The versioned model directories that TF Serving reads."""
