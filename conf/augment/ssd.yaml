# The SSD paper's, as in the Object Detection API's sample configs.
rescale:
  _target_: framework.transforms.Rescale
  input_range: ${data.range}
  output_range: [0, 255]
flip:
  _target_: framework.transforms.Flip
  probability: 0.5
crop:
  _target_: framework.transforms.SsdCrop
brightness:
  _target_: framework.transforms.Brightness
  input_range: [0, 255]
  max_delta: 0.125
