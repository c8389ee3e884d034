"""An encoder and decoder with skip connections."""

import dataclasses
from typing import Any

from framework.core.lazy import keras
from framework.core.schema import Count
from framework.models.base import Model, Momentum, Problem
from framework.models.blocks import Blocks, add, upsample


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unet(Model):
    """A U-Net for images of any size. Where a target has the input's channels, it learns the difference."""

    channels: Count = 16
    """At full resolution. Each level doubles them."""
    depth: Count = 3
    """How many times the size is halved."""
    norm_momentum: Momentum = 0.9
    """Of batch norm's running statistics."""

    kinds = ("segmentation", "regression")

    def build(self, problem: Problem) -> Any:
        blocks = Blocks(momentum=self.norm_momentum)
        image = keras.Input((None, None, problem.channels), name="image")
        skips = [blocks.conv(image, "stem", self.channels)]
        for level in range(1, self.depth + 1):
            x = blocks.conv(skips[-1], f"down{level}", self.channels << level, 3, 2)
            skips.append(blocks.conv(x, f"encode{level}", self.channels << level))
        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            x = upsample(f"up{level}", blocks.conv(x, f"narrow{level}", skip.shape[-1], 1), skip)
            x = blocks.conv(add(f"skip{level}", x, skip), f"decode{level}", skip.shape[-1])
        residual = problem.paints and problem.outputs == problem.channels
        start = keras.initializers.RandomNormal(stddev=0.01) if residual else "glorot_uniform"  # from no change
        x = keras.layers.Conv2D(problem.outputs, 1, kernel_initializer=start, name="predict")(x)
        return keras.Model(image, add("residual", x, image) if residual else x, name="unet")
