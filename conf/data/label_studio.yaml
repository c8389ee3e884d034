# Label Studio's JSON export.
_target_: framework.sources.LabelStudio
root: null
range: [0, 255]
val_fraction: 0.1
