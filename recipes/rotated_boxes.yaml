# @package _global_
# Boxes at any angle, on the detector that is sized for minutes on a CPU.
defaults:
  - ssd_mobilenet_small
  - _self_

model:
  refine_boxes: false  # that is for upright boxes, and rotated ones have a second look of their own

task:
  _target_: framework.tasks.RotatedBoxes

train:
  gigapixels: ${if_pretrained:0.7,2.0}
