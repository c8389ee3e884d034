# KITTI: a text file per image.
_target_: framework.sources.Kitti
root: null
range: [0, 255]
val_fraction: 0.1
