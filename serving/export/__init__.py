"""Writes, reads and checks the SavedModel."""
