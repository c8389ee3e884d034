"""Networks. Each concrete subclass of `Model` here is a `_target_` for `model`."""

from framework.models.base import Model, Problem
from framework.models.classifier import Classifier
from framework.models.custom import Custom
from framework.models.detectors.detector import Detector
from framework.models.detectors.ssd import Ssd
from framework.models.unet import Unet

__all__ = ["Classifier", "Custom", "Detector", "Model", "Problem", "Ssd", "Unet"]
