# @package _global_
# SSD MobileNet that grows with the data: minutes on the demo, a full GPU schedule on Bosch.
defaults:
  - override /model: ssd
  - override /task: detection
  - override /augment: standard

model:
  backbone: ${if_pretrained:auto,mobilenet_v1}
  width: auto
  criterion:
    softmax_weight: ${if_pretrained:0.5,0}
  postprocessor:
    box_voting: true

train:
  epochs: 120
  balance: 0.5
  batch_size: auto
