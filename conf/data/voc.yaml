# Pascal VOC: an XML file per image.
_target_: framework.sources.Voc
root: null
range: [0, 255]
val_fraction: 0.1
