"""The user's own Keras model."""

import dataclasses
from typing import Any

from framework.core.errors import ConfigError, first_line
from framework.core.lazy import keras
from framework.core.ranges import Range
from framework.core.schema import function_named
from framework.models.base import Model, Problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class Custom(Model):
    """Call `fn(input_shape, outputs, **arguments)` for a Keras model that yields logits."""

    input_range: Range
    """The pixels that the model takes: [0,255] for one that rescales inside, as Keras's EfficientNet does."""
    fn: str
    """A dotted name, such as `my_models.build`."""
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Passed on to it."""

    def build(self, problem: Problem) -> Any:
        size = problem.size if problem.kind == "classification" else (None, None)
        function = function_named(self.fn, "model.fn")
        try:
            model = function((*size, problem.channels), problem.outputs, **self.arguments)
        except Exception as error:
            raise ConfigError(
                f"model.fn={self.fn} failed: {type(error).__name__}: {first_line(error)}",
                f"It is called as fn({(*size, problem.channels)}, {problem.outputs}, **model.arguments).",
            ) from None
        if not isinstance(model, keras.Model):
            raise ConfigError(f"model.fn={self.fn} must return a keras.Model, but returned {type(model).__name__}.")
        return model
