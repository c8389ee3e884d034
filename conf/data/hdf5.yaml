# One HDF5 file, or a folder of them.
_target_: framework.sources.Hdf5
root: null
range: auto
val_fraction: 0.1
