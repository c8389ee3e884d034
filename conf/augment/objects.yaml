# For a pretrained detector on varied photos, a mosaic of parts at many scales. Then `standard`.
defaults:
  - _self_
  - standard

scaled_mosaic:
  _target_: framework.transforms.Mosaic
  probability: ${if_pretrained:auto,0,0}
  scale: [0.5, 1.4]
  stretch: 0.4
