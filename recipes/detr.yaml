# @package _global_
# A detection transformer that starts from COCO. It wants a GPU, and objects that are not tiny.
defaults:
  - override /model: detr
  - override /task: detection
  - override /augment: standard

model:
  weights: facebook/detr-resnet-50

input:
  max_side: 640

optimizer:
  learning_rate: 0.0001
  weight_decay: 0.0001
  clip_norm: 0.1

train:
  epochs: 50
  batch_size: 4
