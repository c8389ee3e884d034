"""Writing a cleaned copy of the data in another format."""
