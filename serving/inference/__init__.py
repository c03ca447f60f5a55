"""Backends of `Translator`: a SavedModel in this process, or a gRPC server."""
