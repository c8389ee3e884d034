"""A small Object Detection API config."""

PIPELINE = """
model { ssd {
  num_classes: 1
  image_resizer { fixed_shape_resizer { height: 64 width: 96 } }
  feature_extractor { type: 'ssd_mobilenet_v1' depth_multiplier: 0.25 }
  anchor_generator { ssd_anchor_generator { num_layers: 2 min_scale: 0.25 max_scale: 0.5 aspect_ratios: [1.0, 4.0] } }
  loss {
    classification_loss { weighted_sigmoid_focal { alpha: 0.75 gamma: 1.5 } }
    localization_loss { weighted_smooth_l1 {} }
  }
} }
train_config {
  batch_size: 2 num_steps: 1000 sync_replicas: true
  optimizer { momentum_optimizer { learning_rate {
    cosine_decay_learning_rate { learning_rate_base: .08 total_steps: 1000 warmup_steps: 100 }
  } } }
  data_augmentation_options { random_adjust_brightness { max_delta: 0.3 } }
}
train_input_reader { label_map_path: "data/map.pbtxt" tf_record_input_reader { input_path: "data/train.record" } }
eval_input_reader { tf_record_input_reader { input_path: "data/test.record" } }
"""
