# The model's input is still cropped or resized, and converted to its range.
{}
