# Your own Keras model. Set model.fn and model.input_range.
_target_: framework.models.Custom
