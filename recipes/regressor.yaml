# @package _global_
# One or more numbers per image, at any scale. Nothing is augmented: a zoom changes a size, and a flip an angle.
defaults:
  - override /model: regressor
  - override /task: regressor

input:
  max_side: 96

train:
  epochs: auto
  gigapixels: 0.15
  max_epochs: 60
  batch_size: 16
