"""Adds spans, tags and surface variation to training pairs, guided by a word alignment."""
