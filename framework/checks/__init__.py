"""Validation stages. Each class here is a `_target_` under `validate`; its finding code is its name in snake case."""

from framework.checks.base import Check, Fault, ModelView
from framework.checks.boxes import BoxDuplicate, BoxEmpty, BoxInverted, BoxNotFinite, BoxOutsideImage
from framework.checks.conventions import BoxFormatSuspect
from framework.checks.files import (
    ExifRotated,
    ImageCorrupt,
    ImageMissing,
    ImageSizeMismatch,
    RecordCorrupt,
    RecordDuplicate,
    SplitLeak,
)
from framework.checks.labels import ClassImbalance, LabelUnknown
from framework.checks.learnability import AnchorCoverage, BoxTiny
from framework.checks.pixels import ImageConstant, NonFinite, RangeExceeded, RangeUnderused, StageCollapse
from framework.index.dataset import DatasetIndex

Survey = DatasetIndex  # its name in the first release

__all__ = [
    "AnchorCoverage",
    "BoxDuplicate",
    "BoxEmpty",
    "BoxFormatSuspect",
    "BoxInverted",
    "BoxNotFinite",
    "BoxOutsideImage",
    "BoxTiny",
    "Check",
    "ClassImbalance",
    "DatasetIndex",
    "ExifRotated",
    "Fault",
    "ImageConstant",
    "ImageCorrupt",
    "ImageMissing",
    "ImageSizeMismatch",
    "LabelUnknown",
    "ModelView",
    "NonFinite",
    "RangeExceeded",
    "RangeUnderused",
    "RecordCorrupt",
    "RecordDuplicate",
    "SplitLeak",
    "StageCollapse",
    "Survey",
]
