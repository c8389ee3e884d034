# @package _global_
# A detector sized for minutes on a CPU.
defaults:
  - override /model: ssd
  - override /task: detection
  - override /augment: standard

model:
  backbone: ${if_pretrained:auto,mobilenet_fused}
  width: ${if_pretrained:auto,0.5}
  channels: ${if_pretrained:auto,32}

input:
  max_side: 224

train:
  epochs: auto
  gigapixels: ${if_pretrained:0.7,2.0}
  max_epochs: 200
  balance: 0.5
  batch_size: 16
