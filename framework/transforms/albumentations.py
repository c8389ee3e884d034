"""Albumentations as a stage."""

import dataclasses
import functools
import importlib.util
import random
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.core.errors import first_line
from framework.core.example import Example
from framework.core.lazy import import_quietly, tf
from framework.core.ranges import BYTE, span
from framework.core.schema import SettingError, function_named
from framework.fields import Boxes, Plane, fields_of
from framework.transforms.base import Params
from framework.transforms.borrowed import Borrowed
from framework.transforms.following import coordinates, follow, has_spatial_labels

_CONSTANT_BORDER = 0  # cv2.BORDER_CONSTANT


@dataclasses.dataclass(frozen=True, kw_only=True)
class Albumentations(Borrowed):
    """A transform or a `Compose` of Albumentations, seeded from the stage's key.

    Pixels in [0,255] reach it as uint8, and any others as float32 in [0,1].
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not importlib.util.find_spec("albumentations"):
            raise SettingError("Albumentations is not installed. Run: pip install 'interlock-train[albumentations]'")
        if self.fn.startswith(("keras.", "framework.")):  # a saved config may name these without --trust
            raise SettingError(f"{self.fn} is not a transform of Albumentations")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Argument")  # it only warns of one that it does not know
            _ = self._parts

    @property
    def geometric(self) -> bool:  # type: ignore[override]
        return not all(isinstance(part, _library().ImageOnlyTransform) for part in self._parts)

    def make(self) -> Any:
        library, target = _library(), function_named(self.fn, "fn")
        try:
            made = target(**self.arguments)
        except Exception as error:
            reason = " ".join(str(error).split("[type=")[0].split()) or first_line(error)
            raise SettingError(f"{self.fn} cannot be made: {reason}") from None
        if not isinstance(made, library.BasicTransform | library.BaseCompose):
            raise SettingError(f"{self.fn} must return a transform of Albumentations, not {type(made).__name__}")
        parts, chance = (made.transforms, made.p) if isinstance(made, library.Compose) else ([made], 1)
        boxes = library.BboxParams("pascal_voc", min_visibility=self.min_visible, clip=True, filter_invalid_bboxes=True)
        with warnings.catch_warnings(action="ignore"):  # that no part of it takes boxes
            return library.Compose(parts, boxes, p=chance)

    def apply(self, example: Example, params: Params) -> Example:
        """The library moves boxes itself, since some of its crops aim at them. Other labels follow the pixels."""
        given = {f"image{place or ''}": image for place, image in enumerate(example.images.values())}
        rest = example
        if self.geometric and any(field.keys == Boxes().keys for field in fields_of(example)):
            given["bboxes"] = tf.concat([example.boxes, tf.cast(example.classes, tf.float32)[:, None]], 1)
            rest = example.replace(boxes=None, classes=None)
        if self.geometric and has_spatial_labels(rest):
            self._refuse_reflections(rest)
            given["coordinates"] = coordinates(example)
            if example.mask is not None:  # for crops that aim at it
                given["mask"] = tf.cast(tf.maximum(example.mask, 0), tf.float32)
        run = functools.partial(self._run, list(given))
        found = tf.numpy_function(run, [params["key"], *given.values()], [tf.float32] * len(given), stateful=False)
        moved = {
            name: tf.ensure_shape(new, [*[None] * (len(old.shape) - 1), old.shape[-1]])
            for (name, old), new in zip(given.items(), tf.nest.flatten(found), strict=True)
        }
        rest = rest.replace(images=dict(zip(example.images, moved.values(), strict=False)))
        if "coordinates" in moved:
            rest = follow(rest, moved["coordinates"], self.min_visible)
        if "bboxes" in moved:
            return rest.replace(boxes=moved["bboxes"][:, :4], classes=tf.cast(moved["bboxes"][:, 4], tf.int32))
        return rest

    def _run(self, names: list[str], key: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        given = {name: np.array(values) for name, values in zip(names, arrays, strict=True)}  # it may write to them
        images, low = [name for name in names if name.startswith("image")], self.input_range[0]
        as_bytes, scale = self.input_range == BYTE, 1 if self.input_range == BYTE else span(self.input_range)
        if not all(np.isfinite(given[name]).all() for name in images):  # as bytes, the guards could not see it
            return list(given.values())
        for name in images:
            given[name] = np.rint(given[name].clip(*BYTE)).astype(np.uint8) if as_bytes else (given[name] - low) / scale
        generator = np.random.default_rng(np.asarray(key).astype(np.uint64))
        with self.instance() as compose:
            compose.add_targets(dict.fromkeys(images[1:], "image") | {"coordinates": "mask"})
            compose.set_random_state(generator, random.Random(generator.bytes(16)))
            moved = compose(**{"bboxes": np.zeros((0, 5), np.float32)} | given)
        for name in images:
            if moved[name].dtype != given[name].dtype:
                raise TypeError(f"it turns pixels into {moved[name].dtype}. Leave scaling to Normalize or Rescale")
            moved[name] = np.atleast_3d(moved[name]).astype(np.float32) * scale + low
        return [
            np.asarray(moved[name], np.float32).reshape(-1, 5) if name == "bboxes" else np.atleast_3d(moved[name])
            for name in names
        ]

    def _refuse_reflections(self, example: Example) -> None:
        points = [field.name for field in fields_of(example) if field.spatial and not isinstance(field, Plane)]
        if points and any(getattr(part, "border_mode", _CONSTANT_BORDER) != _CONSTANT_BORDER for part in self._parts):
            raise ValueError(f"{points[0]} cannot follow a border that repeats the picture. Set border_mode=0")

    @functools.cached_property
    def _parts(self) -> list[Any]:
        return list(_leaves(self.make()))


def _library() -> Any:
    return import_quietly("albumentations")


def _leaves(transform: Any) -> Iterator[Any]:
    if isinstance(transform, _library().BaseCompose):
        for part in transform.transforms:
            yield from _leaves(part)
    else:
        yield transform
