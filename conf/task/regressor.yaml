_target_: framework.tasks.Regressor
