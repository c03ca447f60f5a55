"""Beam search and forced decoding, in TensorFlow ops."""
