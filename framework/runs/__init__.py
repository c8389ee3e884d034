"""A run's folder as an object. It holds text and plain arrays, never a pickle."""
