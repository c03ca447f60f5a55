"""Converts corpus files to filtered, shuffled examples, with bounded memory."""
