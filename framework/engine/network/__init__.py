"""A Keras model as a function of flat tensors, and its first weights."""
