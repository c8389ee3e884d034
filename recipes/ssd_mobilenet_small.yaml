# @package _global_
# A detector sized for minutes on a CPU.
defaults:
  - override /model: ssd
  - override /task: detection
  - override /augment: standard

model:
  backbone: mobilenet_fused
  width: 0.5
  channels: 32

input:
  max_side: 224

train:
  epochs: auto
  gigapixels: 2.0
  max_epochs: 200
  balance: 0.5
  batch_size: 16
