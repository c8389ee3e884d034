"""From the files' labels to class numbers."""
