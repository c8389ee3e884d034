# @package _global_
# Keypoints from YOLO pose labels, on a U-Net. The code is examples/keypoints.py.
defaults:
  - override /data: yolo_pose
  - override /model: unet
  - override /task: pose
  - override /augment: standard

input:
  max_side: 192

optimizer:
  learning_rate: 0.01

train:
  epochs: 60
  batch_size: 8
