_target_: framework.models.Unet
