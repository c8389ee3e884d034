"""TFRecords, indexed in Python and read by TensorFlow's own ops."""
