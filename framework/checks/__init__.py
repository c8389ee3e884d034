"""Validation stages. Each class here is a `_target_` under `validate`; its finding code is its name in snake case."""

from framework.checks.base import Check, Fault, ModelView
from framework.checks.boxes import BoxDuplicate, BoxEmpty, BoxInverted, BoxNotFinite, BoxOutsideImage
from framework.checks.conventions import BoxesTransposed, BoxFormatSuspect, ExifLabelsUnturned
from framework.checks.corners import AngleUnitsSuspect, CornersDegenerate, CornersMissing, CornersOutOfOrder
from framework.checks.files import (
    BandUnread,
    ExifRotated,
    ImageCorrupt,
    ImageMissing,
    ImageSizeMismatch,
    RecordCorrupt,
    RecordDuplicate,
)
from framework.checks.keypoints import KeypointCount, KeypointOutside, KeypointsSwapped
from framework.checks.labels import (
    ClassDirection,
    ClassImbalance,
    LabelInvalid,
    LabelsAbsent,
    LabelSpellings,
    LabelUnknown,
    MostlyCrowds,
    ValUnlabelled,
)
from framework.checks.learnability import AnchorCoverage, BoxTiny
from framework.checks.masks import MaskNoisy, MaskPalettesDiffer, MaskValuesDiffer, MaskVoidSuspect
from framework.checks.mixtures import ClassInOneSet
from framework.checks.outlines import (
    OutlineCrossesItself,
    OutlineDegenerate,
    OutlineMissing,
    OutlineOffBox,
    RunLengthSize,
)
from framework.checks.pixels import ImageConstant, NonFinite, StageCollapse
from framework.checks.ranges import RangeExceeded, RangeOutliers, RangeUnderused, TargetOutliers
from framework.checks.reading import (
    ClassNamesSuspect,
    ClassPerRecord,
    FilesUnused,
    FolderPerSample,
    LabelDetailUnread,
    LabelsConflict,
    LabelsUnused,
    LabelUnsupported,
    ModelLabelled,
    SingleClass,
)
from framework.checks.shapes import ShapesAbsent, ShapesDropped
from framework.checks.splits import ChannelsSwapped, RangeInconsistent, SplitLeak
from framework.checks.stages import StageBreaksLabels, StageMovesPixels
from framework.checks.training.augmentation import DrawnOnce
from framework.checks.training.base import Symptom, TrainingCheck
from framework.checks.training.inputs import InputsUnscaled, ModelRescales
from framework.checks.training.outputs import (
    ActivationTwice,
    LabelsBroadcast,
    LogitsAsProbabilities,
    OneUnit,
    OutputCannotReach,
)
from framework.checks.training.splits import ValidationClassesDiffer
from framework.checks.training.symptoms import (
    DeadLayer,
    LossTermZero,
    ModesDisagree,
    NoBetterThanChance,
    SaturatedLayer,
)
from framework.checks.training.weights import BatchNormLags, FrozenUntrained, MemoryGrows, NothingTrains, RateTooLow
from framework.index.dataset import DatasetIndex

__all__ = [
    "ActivationTwice",
    "AnchorCoverage",
    "AngleUnitsSuspect",
    "BandUnread",
    "BatchNormLags",
    "BoxDuplicate",
    "BoxEmpty",
    "BoxFormatSuspect",
    "BoxInverted",
    "BoxNotFinite",
    "BoxOutsideImage",
    "BoxTiny",
    "BoxesTransposed",
    "ChannelsSwapped",
    "Check",
    "ClassDirection",
    "ClassImbalance",
    "ClassInOneSet",
    "ClassNamesSuspect",
    "ClassPerRecord",
    "CornersDegenerate",
    "CornersMissing",
    "CornersOutOfOrder",
    "DatasetIndex",
    "DeadLayer",
    "DrawnOnce",
    "ExifLabelsUnturned",
    "ExifRotated",
    "Fault",
    "FilesUnused",
    "FolderPerSample",
    "FrozenUntrained",
    "ImageConstant",
    "ImageCorrupt",
    "ImageMissing",
    "ImageSizeMismatch",
    "InputsUnscaled",
    "KeypointCount",
    "KeypointOutside",
    "KeypointsSwapped",
    "LabelDetailUnread",
    "LabelInvalid",
    "LabelSpellings",
    "LabelUnknown",
    "LabelUnsupported",
    "LabelsAbsent",
    "LabelsBroadcast",
    "LabelsConflict",
    "LabelsUnused",
    "LogitsAsProbabilities",
    "LossTermZero",
    "MaskNoisy",
    "MaskPalettesDiffer",
    "MaskValuesDiffer",
    "MaskVoidSuspect",
    "MemoryGrows",
    "ModelLabelled",
    "ModelRescales",
    "ModelView",
    "ModesDisagree",
    "MostlyCrowds",
    "NoBetterThanChance",
    "NonFinite",
    "NothingTrains",
    "OneUnit",
    "OutlineCrossesItself",
    "OutlineDegenerate",
    "OutlineMissing",
    "OutlineOffBox",
    "OutputCannotReach",
    "RangeExceeded",
    "RangeInconsistent",
    "RangeOutliers",
    "RangeUnderused",
    "RateTooLow",
    "RecordCorrupt",
    "RecordDuplicate",
    "RunLengthSize",
    "SaturatedLayer",
    "ShapesAbsent",
    "ShapesDropped",
    "SingleClass",
    "SplitLeak",
    "StageBreaksLabels",
    "StageCollapse",
    "StageMovesPixels",
    "Symptom",
    "TargetOutliers",
    "TrainingCheck",
    "ValUnlabelled",
    "ValidationClassesDiffer",
]
