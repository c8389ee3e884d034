"""Arrays with a row for each record."""
