# MNIST's idx files.
_target_: framework.sources.Idx
root: null
range: auto
val_fraction: 0.1
