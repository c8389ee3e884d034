# For photos. Hue stays small, since a traffic light's class is its colour.
rescale:
  _target_: framework.transforms.Rescale
  input_range: ${data.range}
  output_range: [0, 255]
flip:
  _target_: framework.transforms.Flip
  probability: 0.5
zoom:
  _target_: framework.transforms.Zoom
  scale: [0.7, 1.4]
  shift: 0.1
scenery:
  _target_: framework.transforms.Scenery
  input_range: [0, 255]
  probability: auto
brightness:
  _target_: framework.transforms.Brightness
  input_range: [0, 255]
  max_delta: 0.1
contrast:
  _target_: framework.transforms.Contrast
  input_range: [0, 255]
  factor: [0.75, 1.3]
saturation:
  _target_: framework.transforms.Saturation
  input_range: [0, 255]
  factor: [0.7, 1.4]
hue:
  _target_: framework.transforms.Hue
  input_range: [0, 255]
  max_delta: 0.015
