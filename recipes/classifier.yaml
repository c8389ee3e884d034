# @package _global_
# A small convolutional net. model.backbone also takes mobilenet_v1, mobilenet_v2 and resnet18.
defaults:
  - override /model: classifier
  - override /task: classification
  - override /augment: light

input:
  max_side: 96

train:
  epochs: auto
  gigapixels: 0.15
  max_epochs: 30
  batch_size: 32
