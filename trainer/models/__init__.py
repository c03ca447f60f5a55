"""The encoder-decoder, its layers, and its stored form."""
