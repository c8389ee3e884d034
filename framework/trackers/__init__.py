"""Experiment trackers. Each class here is a `_target_` under `callbacks`."""

from framework.trackers.base import Tracker
from framework.trackers.services import Mlflow, Wandb

__all__ = ["Mlflow", "Tracker", "Wandb"]
