"""Errors, file access, serialization and system settings, shared by all packages."""
