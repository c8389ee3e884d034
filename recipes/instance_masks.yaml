# @package _global_
# A mask for each object, on the detector that is sized for minutes on a CPU.
defaults:
  - ssd_mobilenet_small
  - _self_

task:
  _target_: framework.tasks.InstanceMasks

train:
  gigapixels: ${if_pretrained:0.7,2.0}
