# Leaves every pixel's value alone, as image-to-image targets need.
flip:
  _target_: framework.transforms.Flip
  probability: 0.5
vertical_flip:
  _target_: framework.transforms.VerticalFlip
  probability: 0.5
