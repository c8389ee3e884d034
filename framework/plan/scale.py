"""Showing a trained model images of other sizes than it knows, with their objects at the size that it knows."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Real
from typing import Literal

import numpy as np

from framework.core.console import count, warn
from framework.core.errors import ConfigError
from framework.core.schema import convert, decided
from framework.io.images import MAX_PIXELS
from framework.models import Problem
from framework.pipeline.framing import Framing
from framework.plan.plan import Plan
from framework.runs.documents import Notes

# Object size relative to training. With `fit`, every image is taken to show the same field of view.
Scale = float | Literal["fit"] | None
_FAR = 1.4  # times a side, or the aspect ratio. From 720p to 1080p is far.


def at_scale(plan: Plan, notes: Notes, scale: Scale) -> Plan:
    """The run's plan for images at this scale, with its caps tied to the area of the run's own frames."""
    if scale not in (None, "fit") and not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise ConfigError(f"the scale cannot be {scale}.", "Give a number above 0, or fit.")
    if sides := notes.get("shown_sides"):
        plan = dataclasses.replace(plan, input=dataclasses.replace(plan.input, sides=(sides[0], sides[1])))
    framing, area = plan.input, float(math.prod(decided(plan.input.size)))
    if framing.fit == "crop":
        area = (_sides(notes)[1] * notes["enlargement"] * decided(framing.scale)) ** 2
    plan = dataclasses.replace(plan, task=plan.task.for_frames_of(area))
    if scale is None:
        return plan
    if not depends_on_scale(plan, notes):
        if scale not in (1, "fit"):
            warn("--scale changes nothing, since this model takes every image whole, at one size.")
        return plan
    usual = np.array(notes["frame"]) * notes["enlargement"]
    return dataclasses.replace(plan, input=_framing(framing, usual, scale))


def depends_on_scale(plan: Plan, notes: Notes) -> bool:
    """Whether the model finds things anywhere in an image, rather than describing all of it."""
    problem = convert(Problem, notes["problem"], "the checkpoint's problem")
    task = dataclasses.replace(plan.task, problem=problem, model=plan.model)
    return plan.input.fit == "crop" or task.predictions.tiled


def refuse_far_sizes(plan: Plan, notes: Notes, names: Sequence[str], sizes: np.ndarray, scale: Scale) -> None:
    """Pixels alone do not tell a sharper camera from a wider scene. `plan` is from `at_scale`.

    `sizes` has the height and width of each image that `names` names.
    """
    if not len(sizes) or not depends_on_scale(plan, notes):
        return
    sizes = np.asarray(sizes, float)
    if scale is not None:
        _refuse_huge(plan.input, names, sizes * notes["enlargement"])
        return
    is_far = _is_outside(np.sqrt(sizes.prod(1)), _sides(notes))
    if plan.input.fit != "crop":
        is_far |= _is_outside(sizes[:, 1] / sizes[:, 0], _aspects(notes))
    if not is_far.any():
        return
    first, (usual_height, usual_width) = int(is_far.argmax()), notes["frame"]
    height, width = sizes[first].astype(int).tolist()
    same_view = math.sqrt(height * width / (usual_height * usual_width))
    others = f" The same goes for {count(is_far.sum() - 1, 'other image')}." if is_far.sum() > 1 else ""
    raise ConfigError(
        f"{names[first]} is {width}x{height}, far from the {usual_width}x{usual_height} that the run was trained on, "
        f"so the size of its objects is unknown.{others}",
        "If they are as many pixels across as in training, add --scale 1",
        f"If it shows as much as a training image, add --scale {same_view:.3g}, or --scale fit for mixed sizes.",
        "In Python, that is scale=1.",
    )


def _framing(framing: Framing, usual: np.ndarray, scale: float | Literal["fit"]) -> Framing:
    """`usual` is the height and width of the training frames."""
    if framing.fit == "crop":
        if scale == "fit":
            return dataclasses.replace(framing, area=float(usual.prod()) * decided(framing.scale) ** 2)
        return dataclasses.replace(framing, scale=decided(framing.scale) / float(scale))
    if scale == "fit":
        return framing
    # The model has only seen objects as resizing left them, so any frame is stretched as much as the usual one was.
    down, across = (np.array(decided(framing.size)) / usual).tolist()
    if framing.fit == "letterbox":
        down = across = min(down, across)
    return dataclasses.replace(
        framing, fit="crop", scale=down / float(scale), stretch=across / down, pads_to_size=True, frame_side=None
    )


def _refuse_huge(framing: Framing, names: Sequence[str], sizes: np.ndarray) -> None:
    shown = np.rint(sizes * framing.scales(sizes)[:, ::-1])
    if (pixels := shown.prod(1)).max() > MAX_PIXELS:
        height, width = shown[pixels.argmax()]
        raise ConfigError(
            f"at this scale, {names[int(pixels.argmax())]} would be enlarged to {width:.0f}x{height:.0f}, "
            f"over the limit of {MAX_PIXELS:,} pixels.",
            "Raise --scale, or cut the image into parts.",
        )


def _sides(notes: Notes) -> Sequence[float]:
    """An older checkpoint knows only the usual frame."""
    return notes.get("sides") or [math.sqrt(math.prod(notes["frame"]))] * 2


def _aspects(notes: Notes) -> Sequence[float]:
    return notes.get("aspects") or [notes["frame"][1] / notes["frame"][0]] * 2


def _is_outside(values: np.ndarray, limits: Sequence[float]) -> np.ndarray:
    return np.asarray((values * _FAR < limits[0]) | (values > limits[1] * _FAR))
