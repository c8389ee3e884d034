"""What a backbone is: a frozen dataclass of an architecture, which builds its layers and reads its weights."""

import dataclasses
from typing import ClassVar, Self

from framework.core.lazy import Tensor, keras
from framework.core.schema import Size
from framework.models.backbones.blocks import Blocks
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import IMAGENET, HubCheckpoint, Normalization

Features = dict[int, Tensor]  # by stride
Shapes = dict[str, tuple[int, ...]]  # by our variables' names
_USUAL_SIZE = 224, 224


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone:
    """Subclass this with `features`. To take pretrained weights, add `from_checkpoint` and `convert_weights`.

    Its layers' names are a checkpoint's keys, and must not change.
    """

    # It sees over 200 pixels at stride 16, so a detector can drop the later, heavier stages.
    large_receptive_field: ClassVar[bool] = False
    # Every cell looks at every other, so a model that trained on crops is run on tiles of about their size.
    global_attention: ClassVar[bool] = False
    # If not, its kernels keep Adam's direction under Muon.
    takes_muon: ClassVar[bool] = True

    def features(self, image: Tensor, blocks: Blocks, width: float) -> Features:
        """The last map at each stride, of `ceil(side / stride)` cells each way. A model keeps only what it uses."""
        raise NotImplementedError

    def pooled(self, image: Tensor, blocks: Blocks, width: float) -> Tensor:
        """One vector for each image."""
        return averaged(self.features(image, blocks, width), image)

    def weight_shapes(self, shape: tuple[int | None, ...], blocks: Blocks, width: float) -> Shapes:
        """Of the whole network, with the last stages that a model may leave out."""
        image = keras.Input((*_USUAL_SIZE, shape[-1]))
        network = keras.Model(image, self.pooled(image, blocks, width))
        return {weight.path: tuple(weight.shape) for weight in network.weights}

    @classmethod
    def from_checkpoint(cls, checkpoint: HubCheckpoint) -> Self | None:
        """The architecture that its `config.json` describes. None if that is of another family."""
        return None

    def convert_weights(self, weights: Conversion) -> None:
        """Name the tensors behind each layer, and skip the head."""

    @property
    def normalization(self) -> Normalization:
        """For a checkpoint that does not state its own."""
        return IMAGENET

    def input_size(self, checkpoint: HubCheckpoint) -> Size:
        """At which a classifier is fine-tuned."""
        return checkpoint.size or _USUAL_SIZE

    @property
    def early_layers(self) -> tuple[str, ...]:
        """How their names start. They are frozen in fine-tuning: they transfer well, and their gradients cost most."""
        return ()

    def rate_groups(self, pretrained: bool) -> dict[str, float]:
        """What `model.rate_groups=auto` becomes. The recipes' rates suit small networks with batch norm."""
        return {}


def averaged(features: Features, image: Tensor) -> Tensor:
    """Of the last map that is still 3 cells across."""
    side = max(image.shape[1:3])
    deepest = max((stride for stride in features if 3 * stride <= side), default=min(features))
    return keras.layers.GlobalAveragePooling2D(name="average")(features[deepest])
