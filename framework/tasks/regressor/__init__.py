"""Numbers from an image."""
