"""Backwords: a sequence-to-sequence translator as a TFX pipeline."""
