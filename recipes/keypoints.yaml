# @package _global_
# Keypoints on each object, on the detector that is sized for minutes on a CPU.
defaults:
  - ssd_mobilenet_small
  - _self_

model:
  bottom_up: false
  refine_boxes: false  # points do not depend on a box's sides

task:
  _target_: framework.tasks.Keypoints

train:
  gigapixels: ${if_pretrained:0.6,2.0}
