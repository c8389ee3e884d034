"""Measurements and drills. They take minutes, so they are not part of the tests."""
