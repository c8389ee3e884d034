# TFRecords in the Object Detection API's layout.
_target_: framework.sources.OdTfrecord
root: null
range: [0, 255]
val_fraction: 0.1
