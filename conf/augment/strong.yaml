# For long schedules on few photos.
rescale:
  _target_: framework.transforms.Rescale
  input_range: ${data.range}
  output_range: [0, 255]
mosaic:
  _target_: framework.transforms.Mosaic
  probability: 0.5
flip:
  _target_: framework.transforms.Flip
  probability: 0.5
zoom:
  _target_: framework.transforms.Zoom
  scale: [0.5, 1.6]
  shift: 0.15
  stretch: 0.3
brightness:
  _target_: framework.transforms.Brightness
  input_range: [0, 255]
  max_delta: 0.15
contrast:
  _target_: framework.transforms.Contrast
  input_range: [0, 255]
  factor: [0.6, 1.4]
saturation:
  _target_: framework.transforms.Saturation
  input_range: [0, 255]
  factor: [0.6, 1.5]
hue:
  _target_: framework.transforms.Hue
  input_range: [0, 255]
  max_delta: 0.02
blur:
  _target_: framework.transforms.Blur
  probability: 0.1
noise:
  _target_: framework.transforms.Noise
  input_range: [0, 255]
  probability: 0.1
