"""Reranking of n-best lists."""
