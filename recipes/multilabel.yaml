# @package _global_
# Any number of labels per image, from a column of tags or a 0/1 column per label.
defaults:
  - override /model: classifier
  - override /task: multilabel
  - override /augment: light

input:
  max_side: 96

train:
  epochs: auto
  gigapixels: 0.15
  max_epochs: 60
  batch_size: 16
