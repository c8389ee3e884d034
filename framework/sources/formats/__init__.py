"""A reader for each format, and what several share."""
