"""Decoding in Python, the scan, and copies of an image."""
