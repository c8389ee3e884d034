"""Detection with anchors: matching boxes to them, coding offsets from them, and the losses."""
