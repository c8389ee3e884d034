"""A mask or a picture from an image."""
