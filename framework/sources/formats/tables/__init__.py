"""Tables: a row per box, per file, per mask, or of pixels."""
