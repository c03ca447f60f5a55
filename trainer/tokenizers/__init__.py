"""Vocabularies, and conversion between text and token ids in TensorFlow ops."""
