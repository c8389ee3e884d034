"""What is in the data: the cached index of a source, and its classes, splits and pixel statistics."""
