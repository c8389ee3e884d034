"""Boxes: the task, its predictions and its scores."""
