# A folder per class.
_target_: framework.sources.ImageFolder
root: null
range: auto
val_fraction: 0.1
