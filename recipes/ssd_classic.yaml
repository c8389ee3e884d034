# @package _global_
# The SSD paper's method on a MobileNet, with anchors fitted to the data: 300x300, multibox heads on six levels,
# IoU matching and hard-negative mining.
defaults:
  - override /model: ssd
  - override /task: detection
  - override /augment: ssd

model:
  backbone: ${if_pretrained:auto,mobilenet_v1}
  pyramid: false
  head_convs: 0
  strides: [16, 32, 64, 128, 256, 512]
  anchors_per_level: 4

task:
  matching: threshold
  class_loss: hard_negative
  box_loss: smooth_l1
  box_scales: [10, 5]

input:
  fit: resize
  size: [300, 300]

train:
  epochs: 120
  batch_size: 24
