"""A stage made of the user's own function."""

import dataclasses

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range
from framework.core.schema import Auto, function_named
from framework.transforms.base import Params, PixelTransform


@dataclasses.dataclass(frozen=True, kw_only=True)
class Apply(PixelTransform):
    """Call `fn(image, key)` in the graph on each float32 input image. It must keep the shape."""

    fn: str
    """A dotted name, such as `my_ops.darken`. `key` is a seed for TensorFlow's stateless random ops."""
    output_range: Range | Auto = "auto"
    """The range that it yields; by default `input_range`. If the two differ, evaluation runs the stage too."""

    takes_unbounded = True

    def range_after(self, arriving: Range) -> Range:
        return self.input_range if self.output_range == "auto" else self.output_range

    def draw(self, key: Tensor) -> Params:
        return {"key": key}

    def apply(self, example: Example, params: Params) -> Example:
        function = tf.function(function_named(self.fn, "fn"))

        def call(image: Tensor) -> Tensor:
            result = tf.cast(function(image, params["key"]), tf.float32)
            return tf.ensure_shape(tf.broadcast_to(result, tf.shape(image)), image.shape)

        return example.map_images(call)
