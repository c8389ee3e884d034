_target_: framework.tasks.Multilabel
