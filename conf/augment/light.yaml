# Safe for any labels: nothing is mirrored, and no colour changes.
rescale:
  _target_: framework.transforms.Rescale
  input_range: ${data.range}
  output_range: [0, 255]
zoom:
  _target_: framework.transforms.Zoom
  scale: [0.9, 1.15]
  shift: 0.05
brightness:
  _target_: framework.transforms.Brightness
  input_range: [0, 255]
  max_delta: 0.05
contrast:
  _target_: framework.transforms.Contrast
  input_range: [0, 255]
  factor: [0.9, 1.1]
