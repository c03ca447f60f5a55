"""Shards of token ids, and the batches that training reads from them."""
