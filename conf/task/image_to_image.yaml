_target_: framework.tasks.ImageToImage
