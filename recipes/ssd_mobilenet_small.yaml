# @package _global_
# A detector sized for minutes on a CPU. Pretrained weights need fewer passes, and so can afford larger images.
defaults:
  - override /model: ssd
  - override /task: detection
  - override /augment: objects
  - override /optimizer: muon

model:
  backbone: ${if_pretrained:auto,mobilenet_fused}
  width: ${if_pretrained:auto,0.5}
  channels: ${if_pretrained:auto,32}
  bottom_up: ${if_pretrained:true,false,false}
  refine_boxes: ${if_pretrained:true,false,false}
  criterion:
    softmax_weight: ${if_pretrained:0.5,0}
    box_weight: 2
  postprocessor:
    box_voting: true

input:
  max_side: ${if_pretrained:288,224}

train:
  epochs: auto
  gigapixels: ${if_pretrained:0.9,2.0,0.6}
  max_epochs: 200
  balance: 0.5
  batch_size: ${if_pretrained:8,16}
