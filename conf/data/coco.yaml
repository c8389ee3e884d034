# COCO: a JSON file per split.
_target_: framework.sources.Coco
root: null
range: [0, 255]
val_fraction: 0.1
