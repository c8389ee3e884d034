"""YOLO: a text file per image, with a line per object."""
