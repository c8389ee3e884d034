"""A backbone with a pooled, linear head."""

import dataclasses
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from framework.core.capabilities import Capability, declares
from framework.core.lazy import keras
from framework.models.base import Backboned, Problem


@declares(Capability.VALID_NETWORK)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(Backboned):
    """An image classifier. For small images most backbones stop at the last level that is still 3 cells across."""

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Before the last layer."""

    usual_backbone = "convnet"
    kinds = ("classification",)

    def resolve(self, problem: Problem, records: int, box_shapes: np.ndarray) -> Self:
        return dataclasses.replace(self, width=1.0) if self.width == "auto" else self

    def build(self, problem: Problem) -> Any:
        image = keras.Input((*problem.size, problem.channels), name="image")
        x = self.pooled(image)  # first: each layer draws its seed as it is made, and stored runs have this order
        x = keras.layers.Dropout(self.dropout, name="dropout")(x)
        return keras.Model(image, keras.layers.Dense(problem.outputs, name="predict")(x), name="classifier")
