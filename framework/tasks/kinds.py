"""What follows from the kind of data alone, so that a task with its own loss or scores need not say it again."""

import dataclasses
from typing import Literal

from framework.fields import Boxes, ClassLabel, Field, ImageTarget, Mask, Numbers, Tags
from framework.tasks.classification.predictions import ClassPredictions
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.image_to_image.predictions import MaskPredictions, PicturePredictions
from framework.tasks.multilabel.predictions import TagPredictions
from framework.tasks.predictions import Predictions
from framework.tasks.regressor.predictions import NumberPredictions


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefaultFraming:
    """What `auto` means under `input`."""

    fit: Literal["resize", "letterbox", "crop", "by_objects"] = "resize"
    """`by_objects` crops where a resize would erase small objects, and letterboxes frames of many shapes."""
    multiple: int | None = None
    """The size is rounded to this. Without it, frames of one size keep it."""
    can_crop: bool = False
    """Whether a crop's labels are still true, and a whole frame can be predicted from training on crops."""
    keeps_aspect: bool = False
    """`by_objects` letterboxes where it would resize, since a stretch makes the labels untrue."""
    enough_side: float | None = None
    """Whole images shrink by up to a third more than `max_side` asks, while the smallest objects keep this side."""


@dataclasses.dataclass(frozen=True)
class Kind:
    recipe: str
    fields: tuple[Field, ...]
    predictions: type[Predictions]
    framing: DefaultFraming = DefaultFraming()


_CROPS = DefaultFraming(fit="crop", can_crop=True)
KINDS = {
    "detection": Kind(
        "ssd_mobilenet", (Boxes(),), BoxPredictions, DefaultFraming(fit="by_objects", multiple=32, can_crop=True)
    ),
    "classification": Kind("classifier", (ClassLabel(),), ClassPredictions),
    "multilabel": Kind("multilabel", (Tags(),), TagPredictions),
    "numbers": Kind("regressor", (Numbers(),), NumberPredictions),
    "segmentation": Kind("unet", (Mask(),), MaskPredictions, _CROPS),
    "regression": Kind("unet", (ImageTarget(),), PicturePredictions, _CROPS),
}
RECIPE_FOR = {name: kind.recipe for name, kind in KINDS.items()}
