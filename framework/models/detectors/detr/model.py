"""The detection transformer."""

import dataclasses
from typing import Any, Self

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.core.coordinates import corners, real, swapped
from framework.core.errors import ConfigError
from framework.core.example import IGNORE, Example
from framework.core.lazy import Tensor, keras, tf
from framework.core.ranges import is_bounded
from framework.core.schema import Auto, Count, Fraction, SettingError, Whole, decided
from framework.models.backbones import catalog
from framework.models.backbones.base import Backbone
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import HubCheckpoint
from framework.models.backbones.resnet import ResNet
from framework.models.base import Backboned, Momentum, Problem, filled
from framework.models.detectors.detector import Candidates, DetectionTask
from framework.models.detectors.detr import checkpoints
from framework.models.detectors.detr.criterion import SetCriterion
from framework.models.detectors.detr.matching import HungarianMatcher, Objects, from_corners, to_corners
from framework.models.detectors.detr.transformer import Transformer
from framework.models.detectors.heads.base import Columns
from framework.models.detectors.postprocessing import PostProcessor


@dataclasses.dataclass(frozen=True, kw_only=True)
class SetPostProcessor(PostProcessor):
    nms_iou: Fraction | None = None
    """DETR learns not to repeat itself. After a short training, 0.7 removes the repeats that are left."""


@declares(Capability.VALID_NETWORK)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Detr(Backboned):
    """A backbone and a transformer, in which each query finds one object or none. A checkpoint brings its own sizes.

    It yields `logits`, with "no object" first, and `boxes`, as centre and size in shares of the input. Both are
    [batch, decoder layers, queries, ...].
    """

    queries: Count = 100
    """The most objects that it finds in one image. Those beyond a checkpoint's own start as copies of them."""
    channels: Count = 256
    """Of the transformer."""
    heads: Count = 8
    """Of each attention."""
    encoder_layers: Whole = 6
    """They relate the cells of the backbone's coarsest feature map."""
    decoder_layers: Count = 6
    """They turn the queries into objects."""
    feedforward: Count = 2048
    """The channels inside each layer."""
    dropout: Momentum = 0.1
    """On each layer's additions."""
    frozen_norms: bool | Auto = "auto"
    """Keep the backbone's batch norm as it is, since batches are small. `auto` does when there are `weights`."""
    matcher: HungarianMatcher = HungarianMatcher()
    criterion: SetCriterion = SetCriterion()
    postprocessor: SetPostProcessor = SetPostProcessor()

    usual_backbone = "resnet50"
    head_layers = ("predict", "encoder", "decoder", "queries")
    class_free_outputs = 1
    class_free_layers = ("predict_boxes",)
    needs_whole_images = True  # its positions and boxes are shares of the image

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels % self.heads or self.channels % 2:
            raise SettingError(f"channels={self.channels} must be even, and a multiple of heads={self.heads}")

    def resolve(self, problem: Problem, records: int, box_shapes: np.ndarray) -> Self:
        if problem.object_values:
            raise ConfigError("DETR predicts only upright boxes.", "Set task=detection, or model=ssd")
        return filled(self, width=1.0, frozen_norms=bool(self.weights))

    @property
    def size_multiple(self) -> int:
        return 32

    def usual_rate_groups(self) -> dict[str, float]:
        """The paper's, and a fast class layer, since that alone may be new."""
        return {"backbone": 0.1, "predict_classes": 10.0} if self.weights else {}

    def with_checkpoint(self, checkpoint: HubCheckpoint) -> Self:
        if checkpoint.model_type != "detr":
            return super().with_checkpoint(checkpoint)
        backbone: Backbone
        if described := checkpoint.config.get("backbone_config"):
            backbone = ResNet.from_transformers(checkpoint, described)
        else:
            backbone = catalog.named(checkpoint.config.get("backbone") or "resnet50")
        return filled(self, **checkpoints.settings_in(checkpoint)).with_backbone(backbone, checkpoint)

    def convert_weights(
        self, weights: Conversion, checkpoint: HubCheckpoint, problem: Problem, fresh: dict[str, np.ndarray]
    ) -> None:
        if checkpoint.model_type != "detr":
            super().convert_weights(weights, checkpoint, problem, fresh)
            return
        assert self.extractor
        self.extractor.convert_weights(weights.under(checkpoints.BACKBONE_PREFIX))
        checkpoints.convert_transformer(weights, self.encoder_layers, self.decoder_layers, self.queries)
        checkpoints.convert_classes(weights, checkpoint, problem.class_names)

    def build(self, problem: Problem) -> Any:
        from framework.models.detectors.detr.layers import PictureExtent, PlacedBoxes, Positions, Queries

        image, bounds = keras.Input((None, None, problem.channels), name="image"), decided(self.input_range)
        extents = PictureExtent(bounds if is_bounded(bounds) else (-2.0, 2.0), name="picture_extent")(image)
        features = self.features(image)
        cells = keras.layers.Conv2D(self.channels, 1, name="encoder_input")(features[max(features)])
        positions, is_picture = Positions(name="positions")([cells, extents])
        transformer = Transformer(self.heads, self.feedforward, self.dropout, positions, is_picture)
        tokens = keras.layers.Reshape((-1, self.channels), name="tokens")(cells)
        memory = transformer.encode(tokens, self.encoder_layers)
        states = transformer.decode(Queries(self.queries, name="queries")(memory), memory, self.decoder_layers)

        logits = keras.layers.Dense(1 + problem.outputs, dtype="float32", name="predict_classes")(states)
        for number in range(2):
            states = keras.layers.Dense(self.channels, "relu", dtype="float32", name=f"predict_boxes{number}")(states)
        boxes = keras.layers.Dense(4, dtype="float32", name="predict_boxes2")(states)
        outputs = {"logits": logits, "boxes": PlacedBoxes(name="boxes")([boxes, extents])}
        network = keras.Model(image, outputs, name="detr")
        if decided(self.frozen_norms):
            for layer in network._flatten_layers():
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.trainable = False
        return network

    def main_output(self, outputs: Any) -> Any:
        return outputs["logits"]

    def targets(self, example: Example, task: DetectionTask) -> Columns:
        """A row for each query: the objects, then the regions to ignore, then padding. Any more are left out."""
        order = tf.argsort(real(example.classes < 0), stable=True)[: self.queries]
        padding = [0, self.queries - tf.size(order)]
        classes = tf.pad(tf.gather(example.classes, order), [padding], constant_values=IGNORE)
        boxes = tf.pad(from_corners(tf.gather(example.boxes, order) / _sides(example.image)), [padding, [0, 0]])
        return {
            "classes": tf.ensure_shape(tf.cast(classes, tf.int64), [self.queries]),
            "boxes": tf.ensure_shape(boxes, [self.queries, 4]),
            "count": tf.maximum(tf.reduce_sum(real(classes >= 0)), 1.0),
        }

    def losses(self, outputs: Any, targets: Columns, image: Tensor, task: DetectionTask) -> Columns:
        """Each decoder layer is matched and taught as if it were an image of its own."""
        layers = self.decoder_layers if self.criterion.auxiliary else 1
        logits, boxes = (
            tf.reshape(outputs[name][:, -layers:], [-1, self.queries, outputs[name].shape[-1]])
            for name in ("logits", "boxes")
        )
        objects = Objects(*(_repeated(targets[name], layers) for name in Objects._fields))
        terms = self.criterion(logits, boxes, objects, self.matcher(logits, boxes, objects))
        return {name: tf.reduce_sum(tf.reshape(values, [-1, layers]), 1) for name, values in terms.items()}

    def decode(self, outputs: Any, image: Tensor, task: DetectionTask) -> Candidates:
        """Each query's likeliest class, from the last layer."""
        probabilities = tf.nn.softmax(outputs["logits"][-1])[:, 1:]
        boxes = to_corners(outputs["boxes"][-1]) * _sides(image)
        return boxes, tf.reduce_max(probabilities, 1), tf.argmax(probabilities, 1, tf.int32)


def _sides(image: Tensor) -> Tensor:
    return corners(swapped(real(tf.shape(image)[-3:-1])))


def _repeated(values: Tensor, times: int) -> Tensor:
    return tf.reshape(tf.stack([values] * times, 1), [-1, *values.shape[1:]])
