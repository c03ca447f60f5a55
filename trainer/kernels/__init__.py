"""Interchangeable implementations of the model's expensive operations."""
