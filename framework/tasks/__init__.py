"""What is learnt. Each concrete class here is a `_target_` for `task`."""

from framework.tasks.base import Task
from framework.tasks.classification import Classification
from framework.tasks.detection.task import Detection
from framework.tasks.image_to_image import ImageToImage

__all__ = ["Classification", "Detection", "ImageToImage", "Task"]
