# @package _global_
# A small convolutional net. With model.weights, the network and the input size are theirs.
defaults:
  - override /model: classifier
  - override /task: classification
  - override /augment: light

input:
  max_side: 96

train:
  epochs: auto
  gigapixels: ${if_pretrained:0.4,0.15,0.15}
  max_epochs: 30
  batch_size: ${if_pretrained:16,32}
