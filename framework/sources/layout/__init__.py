"""What the names of files, folders and columns mean."""
