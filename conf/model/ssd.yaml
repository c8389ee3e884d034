_target_: framework.models.Ssd
