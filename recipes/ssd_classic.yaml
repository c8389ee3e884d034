# @package _global_
# Classic multibox training on a MobileNet: 300x300, plain heads on six levels, IoU matching and hard-negative mining.
# Unlike the SSD paper, it fits its anchors to the data and scores each class with a sigmoid.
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
  box_scales: [10, 5]
  matcher:
    rule: threshold
  criterion:
    class_loss: hard_negative
    box_loss: smooth_l1

input:
  fit: resize
  size: [300, 300]

train:
  epochs: 120
  batch_size: 24
