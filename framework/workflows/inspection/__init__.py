"""What is in a file or folder, without any config."""
