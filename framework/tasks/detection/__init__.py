"""Boxes: matching them to anchors, their losses, and their scores."""
