# Whichever reader explains the data, as `interlock inspect` ranks them.
_target_: framework.sources.AutoDetect
root: null
range: auto
val_fraction: 0.1
