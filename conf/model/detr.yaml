_target_: framework.models.Detr
