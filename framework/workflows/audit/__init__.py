"""Ranking records by how likely their labels are wrong."""
