# TFRecords of images with a label, a mask or a target image.
_target_: framework.sources.Tfrecord
root: null
range: auto
val_fraction: 0.1
