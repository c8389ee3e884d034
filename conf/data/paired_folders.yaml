# Folders of inputs beside a folder of masks or target images.
_target_: framework.sources.PairedFolders
root: null
range: auto
val_fraction: 0.1
