# A table of boxes, of files and labels, or of pixels.
_target_: framework.sources.Csv
root: null
range: auto
val_fraction: 0.1
