_target_: framework.models.Classifier
