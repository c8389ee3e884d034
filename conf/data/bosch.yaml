# The Bosch Small Traffic Lights set. docs/bosch.md says where to get it.
_target_: framework.sources.Bosch
root: null
range: [0, 255]
val_fraction: 0.1
labels: colours  # or raw, or single
