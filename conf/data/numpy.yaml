# NumPy arrays in .npz or .npy files.
_target_: framework.sources.Numpy
root: null
range: auto
val_fraction: 0.1
