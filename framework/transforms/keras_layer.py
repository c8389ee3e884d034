"""Keras's random image layers as a stage."""

import dataclasses
import functools
import inspect
import itertools
from typing import Any

from framework.core.errors import first_line, suggest
from framework.core.example import Example
from framework.core.lazy import Tensor, keras, tf
from framework.core.ranges import middle, show
from framework.core.schema import SettingError, function_named
from framework.fields import Instances, fields_of
from framework.transforms.base import Params
from framework.transforms.borrowed import Borrowed
from framework.transforms.following import OFFSET, coordinates, follow, has_spatial_labels

_RESAMPLE = {"RandomCrop", "CenterCrop", "Resizing", "RandomPerspective", "RandomElasticTransform"}
_NEED_THE_SIZE = _RESAMPLE | {"RandomErasing", "ContrastLimitedAdaptiveHistogramEqualization"}
_AFFINE = {"RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomShear"}
_MOVE_PIXELS = _RESAMPLE | _AFFINE | {"RandAugment", "AugMix"}
_MIX_A_BATCH = {"MixUp": "Mixup", "CutMix": "Mosaic", "Mosaic": "Mosaic"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class KerasLayer(Borrowed):
    """One of Keras's random image layers, or a `Sequential` of them. It draws from the stage's key."""

    def __post_init__(self) -> None:
        super().__post_init__()
        target = self._target
        if ours := next((_MIX_A_BATCH[name] for name in _names(target) & _MIX_A_BATCH.keys()), None):
            raise SettingError(f"{self.fn} mixes a batch, and a stage has one example. Use framework.transforms.{ours}")
        # A saved config may name these without --trust, so they cannot be just anything.
        if self.fn.startswith(("keras.", "framework.")) and not (
            hasattr(target, "transform_images") or ".layers.regularization." in target.__module__
        ):
            raise SettingError(f"{self.fn} is not one of Keras's image layers, such as keras.layers.RandomRotation")
        known = inspect.signature(target).parameters
        if self.fn.startswith("keras.") and (name := min(self.arguments.keys() - known.keys(), default=None)):
            raise SettingError(f"{name} is not a setting of {self.fn}. {suggest(name, known)}")

    @property
    def geometric(self) -> bool:  # type: ignore[override]
        """What a function returns is not known yet: making a layer would start TensorFlow."""
        return not isinstance(self._target, type) or bool(_names(self._target) & _MOVE_PIXELS)

    def make(self) -> list[tuple[Any, Any]]:
        """Each layer, with a twin that moves coordinates and pads them where the layer would reflect or clip."""
        with tf.init_scope():
            layers, twins = self._layers(), self._layers()
        for layer in itertools.chain.from_iterable(layer._flatten_layers() for layer in layers):
            if tuple(getattr(layer, "value_range", self.input_range)) != self.input_range:
                raise ValueError(f"{layer.name} has value_range {layer.value_range}, but gets {show(self.input_range)}")
        for twin in twins:
            _set(twin, fill_mode="constant", fill_value=0.0, value_range=(0, 2 * OFFSET))
        return list(zip(layers, twins, strict=True))

    def apply(self, example: Example, params: Params) -> Example:
        with self.instance() as pairs:
            kinds = [_names(type(layer)) for layer, _ in pairs]
        for place, names in enumerate(kinds):
            if "AugMix" in names and has_spatial_labels(example):
                raise ValueError("AugMix blends copies that have moved apart, so no box or mask can follow it")
            follows = bool(names & _MOVE_PIXELS) and has_spatial_labels(example)
            marks_objects = any(isinstance(field, Instances) for field in fields_of(example))
            run = functools.partial(self._run, place, len(example.images), marks_objects)
            planes = [*example.images.values(), *([coordinates(example)] if follows else [])]
            if names & _NEED_THE_SIZE:  # as Python numbers, which a graph for images of any size does not have
                moved = tf.numpy_function(run, [params["key"], *planes], [tf.float32] * len(planes), stateful=False)
                moved = tf.nest.flatten(moved)
            else:
                moved = run(params["key"], *planes)
            moved = [tf.ensure_shape(new, [None, None, old.shape[-1]]) for new, old in zip(moved, planes, strict=True)]
            example = example.replace(images=dict(zip(example.images, moved, strict=False)))
            example = follow(example, moved[-1], self.min_visible) if follows else example
        return example

    def _run(self, place: int, images: int, marks_objects: bool, key: Tensor, *planes: Tensor) -> list[Tensor]:
        """The first `images` planes are pictures. A further one holds coordinates."""
        with self.instance() as pairs, tf.device("CPU"):
            (layer, twin), batches = pairs[place], [tf.convert_to_tensor(plane)[None] for plane in planes]
            if marks_objects and "fill_mode" not in self.arguments:  # a reflection would show objects with no label
                _set(layer, fill_mode="constant", fill_value=middle(self.input_range))
            if not hasattr(layer, "transform_images"):
                return [_seeded(layer, key, 2 * place)(batch, training=True)[0] for batch in batches]
            drawn = _seeded(layer, key, 2 * place).get_random_transformation(batches[0], training=True)
            # Some layers draw again as they work, so each plane starts from the same seed.
            moved = [_seeded(layer, key, 2 * place + 1).transform_images(one, drawn) for one in batches[:images]]
            for batch in batches[images:]:
                _seeded(layer, key, 2 * place + 1)
                moved.append(_seeded(twin, key, 2 * place + 1).transform_segmentation_masks(batch, drawn))
            return [batch[0] for batch in moved]

    @property
    def _target(self) -> Any:
        return function_named(self.fn, "fn")

    def _layers(self) -> list[Any]:
        implied = (
            {"value_range": self.input_range} if "value_range" in inspect.signature(self._target).parameters else {}
        )
        try:
            made = self._target(**implied | self.arguments)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.fn} cannot be made: {first_line(error)}") from None
        if not isinstance(made, keras.Layer):
            raise TypeError(f"{self.fn} must return a Keras layer, but returns {type(made).__name__}")
        for layer in made._flatten_layers():
            layer.dtype_policy = "float32"  # whatever the process's own is
        return _in_order(made)


def _in_order(layer: Any) -> list[Any]:
    is_chain = isinstance(layer, keras.Sequential | keras.layers.Pipeline)
    return [inner for part in layer.layers for inner in _in_order(part)] if is_chain else [layer]


def _names(target: Any) -> set[str]:
    return {base.__name__ for base in getattr(target, "__mro__", ()) if base.__module__.startswith("keras.")}


def _set(layer: Any, **values: Any) -> None:
    for part in layer._flatten_layers():
        vars(part).update({name: value for name, value in values.items() if name in vars(part)})


def _seeded(layer: Any, key: Tensor, stream: int) -> Any:
    """Its generators count up from the key, and leave their variables alone."""
    salts = itertools.count(stream << 16)

    def next_seed(ordered: bool = True) -> Tensor:
        return tf.convert_to_tensor(key) + tf.constant([next(salts), 0], tf.int64)

    for part in layer._flatten_layers():
        for generator in part._seed_generators:
            generator.next = next_seed
    return layer
