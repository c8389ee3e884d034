_target_: framework.tasks.Detection
