# @package _global_
# A U-Net for masks or target images, from one input image or several.
defaults:
  - override /model: unet
  - override /task: image_to_image
  - override /augment: mirrors

input:
  max_side: 128

optimizer:
  learning_rate: ${if_pretrained:0.002,0.01}

train:
  epochs: auto
  gigapixels: 0.05
  max_epochs: 120
  batch_size: 8
