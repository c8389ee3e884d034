"""Any Keras model as a feature extractor."""

import dataclasses
from typing import Any

from framework.core.errors import ConfigError, first_line, suggest
from framework.core.lazy import Tensor, keras
from framework.core.schema import function_named
from framework.models.backbones.base import Backbone, Features, Shapes
from framework.models.backbones.blocks import Blocks

_PROBE = 256  # the side at which strides are measured


@dataclasses.dataclass(frozen=True)
class KerasBackbone(Backbone):
    """`fn(input_shape=..., **arguments)` gives a functional model, and `layers` names its feature maps."""

    fn: str
    layers: tuple[str, ...]
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)

    def _whole(self, shape: tuple[int | None, ...]) -> Any:
        return function_named(self.fn, "model.backbone.fn")(input_shape=shape, **self.arguments)

    def weight_shapes(self, shape: tuple[int | None, ...], blocks: Blocks, width: float) -> Shapes:
        return {weight.path: tuple(weight.shape) for weight in self._whole(shape).weights}

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        try:
            whole = self._whole(image.shape[1:])
            named = {layer.name: layer for layer in whole.layers}
        except Exception as error:
            raise ConfigError(
                f"model.backbone.fn={self.fn} failed: {type(error).__name__}: {first_line(error)}",
                f"It is called as fn(input_shape={image.shape[1:]}, **model.backbone.arguments), for a keras.Model.",
            ) from None
        for name in self.layers:
            if name not in named:
                raise ConfigError(f"model.backbone.layers: {self.fn} has no layer {name}.", suggest(name, named))
        extractor = keras.Model(whole.inputs[0], [named[name].output for name in self.layers], name="backbone")
        height = image.shape[1] or _PROBE
        probe = keras.Input((height, image.shape[2] or _PROBE, image.shape[3]))
        shapes = [tuple(output.shape) for output in keras.tree.flatten(extractor(probe))]
        strides = list(map(_stride_of, shapes, [height] * len(shapes)))
        if not all(strides) or len(set(strides)) < len(strides):
            raise ConfigError(
                f"model.backbone.layers must be feature maps of different strides, but on an image {height} high "
                f"they have the shapes {', '.join(str(shape[1:]) for shape in shapes)}.",
                "Name one layer for each of the strides 2, 4, 8 and so on, padded as `same` does.",
            )
        return dict(zip(strides, keras.tree.flatten(extractor(image)), strict=True))


def _stride_of(shape: tuple[int, ...], height: int) -> int:
    """0 if it is no map with a cell for each stride."""
    return next((1 << level for level in range(10) if len(shape) == 4 and shape[1] == -(-height >> level)), 0)
