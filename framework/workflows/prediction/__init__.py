"""Predictions for files, folders, videos and arrays."""
