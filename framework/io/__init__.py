"""Bytes to values and back, with no guessing."""
