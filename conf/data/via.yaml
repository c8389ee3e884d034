# The VGG Image Annotator's JSON.
_target_: framework.sources.Via
root: null
range: [0, 255]
val_fraction: 0.1
