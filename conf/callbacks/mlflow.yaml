mlflow:
  _target_: framework.trackers.Mlflow
  project: interlock
