# @package _global_
# One or more numbers per image, at any scale. Nothing is augmented: a zoom changes a size, and a flip an angle.
defaults:
  - override /model: classifier
  - override /task: regressor

model:
  dropout: 0  # it would widen the outputs in training, but not in evaluation

input:
  max_side: 96

train:
  epochs: auto
  gigapixels: 0.15
  max_epochs: 60
  batch_size: 16
