_target_: framework.models.Classifier
dropout: 0  # it would widen the outputs in training, but not in evaluation
