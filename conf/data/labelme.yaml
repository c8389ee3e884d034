# LabelMe: a JSON file per image.
_target_: framework.sources.LabelMe
root: null
range: [0, 255]
val_fraction: 0.1
