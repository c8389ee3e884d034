wandb:
  _target_: framework.trackers.Wandb
  project: interlock
