"""Networks. Each subclass of `Model` here is a `_target_` for `model`, and of `Backbone` for its backbone."""

from framework.models.backbones.base import Backbone
from framework.models.backbones.convnext import ConvNeXt
from framework.models.backbones.efficientnet import EfficientNet
from framework.models.backbones.mobilenet import MobileNet
from framework.models.backbones.resnet import ResNet
from framework.models.backbones.vit import ViT
from framework.models.base import Model, Problem
from framework.models.classifier import Classifier
from framework.models.custom import Custom
from framework.models.detectors.detector import Detector
from framework.models.detectors.detr.model import Detr
from framework.models.detectors.ssd import Ssd
from framework.models.unet import Unet

__all__ = [
    "Backbone",
    "Classifier",
    "ConvNeXt",
    "Custom",
    "Detector",
    "Detr",
    "EfficientNet",
    "MobileNet",
    "Model",
    "Problem",
    "ResNet",
    "Ssd",
    "Unet",
    "ViT",
]
