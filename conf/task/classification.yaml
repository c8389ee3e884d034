_target_: framework.tasks.Classification
