"""Shared types and plumbing. Nothing here knows about the rest of the framework."""
