"""Choosing a reader, and accounting for every file."""
