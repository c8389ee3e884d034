"""The detector protocol, and SSD."""
