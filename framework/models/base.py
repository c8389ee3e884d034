"""What a model's config is: a frozen dataclass that builds a plain Keras model for a problem."""

import dataclasses
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import Field, PlainValidator

from framework.core.errors import ConfigError
from framework.core.lazy import Tensor, keras
from framework.core.ranges import Range, span
from framework.core.schema import Auto, NonNegative, Positive, SettingError, Size, decided, settings_of
from framework.models.backbones import catalog
from framework.models.backbones.base import Backbone, Features, Shapes
from framework.models.backbones.blocks import Blocks
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import IMAGENET, HubCheckpoint, Normalization
from framework.models.detectors.detector import Detector
from framework.models.detectors.postprocessing import PostProcessor

T = TypeVar("T")
Momentum = Annotated[float, Field(ge=0, lt=1)]
BackboneSetting = Annotated[str | Backbone | None, PlainValidator(catalog.parse_setting)]


def filled(settings: T, **values: Any) -> T:
    """A copy in which what is `auto`, or was left at its default, takes these values."""
    unset = unset_settings(settings)
    return dataclasses.replace(settings, **{name: values[name] for name in values if name in unset})  # type: ignore[type-var]


def unset_settings(settings: Any) -> set[str]:
    fields = settings_of(type(settings))
    return {name for name, field in fields.items() if getattr(settings, name) in ("auto", field.default)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """What the data asks of a model."""

    kind: str  # whose outputs are wanted: classification (a vector), segmentation, regression (a picture) or detection
    size: Size
    channels: int
    class_names: tuple[str, ...]
    target_channels: int = 0
    target_range: Range = (0, 1)
    mask_colours: tuple[int, ...] | None = None  # of the classes in the masks; empty where those hold plain levels
    object_values: int = 0  # numbers that a detector yields for each object, besides its box and its class
    object_maps: int = 0  # and fine maps of the whole image

    @property
    def outputs(self) -> int:
        return self.target_channels or len(self.class_names)

    @property
    def outputs_vector(self) -> bool:
        """Whether the output is one vector for the whole image. The input size is then fixed."""
        return self.kind == "classification"

    @property
    def outputs_image(self) -> bool:
        """Whether the outputs are a picture's pixels, and not logits."""
        return self.kind == "regression"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """Subclass this with `build`."""

    input_range: Range | Auto = "auto"
    """The pixels that the model takes. The last conversion to it is derived.
    `auto` is [-1,1], or what stages standardised."""

    weights: str | None = None
    """To start from: a checkpoint on Hugging Face, as `timm/mobilenetv2_100.ra_in1k` or `facebook/dinov2-small`; an
    earlier run; `imagenet`, for Keras's MobileNets; or a file or downloaded folder of any of these."""
    allow_missing: bool = False
    """Go on although `weights` lacks layers other than the head, or has some that the model lacks."""
    freeze: tuple[str, ...] | Auto = "auto"
    """Layers that are not trained, by the start of their names, as in `[stem,layer1]`.
    `backbone` is all but the head. `auto` is the first layers of a checkpoint from the hub, and otherwise none."""
    rate_groups: dict[str, NonNegative] | Auto = "auto"
    """Multipliers of the learning rate, by the start of layers' names, as in `{backbone: 0.1, stem: 0.01}`. The longest
    start wins, and `backbone` is all but the head. `auto` is what suits the backbone's family."""
    postprocessor: PostProcessor = dataclasses.field(default=PostProcessor(), metadata={"only_for": Detector})

    head_layers: ClassVar[tuple[str, ...]] = ("predict",)  # how their names start
    class_free_outputs: ClassVar[int] = 0  # head channels before each block of class logits, such as box offsets
    class_free_layers: ClassVar[tuple[str, ...]] = ()  # predicting layers that have no class logits at all
    kinds: ClassVar[tuple[str, ...]] = ("classification", "segmentation", "regression")

    def __init_subclass__(cls) -> None:
        if issubclass(cls, Detector) and "kinds" not in vars(cls):
            cls.kinds = ("detection",)

    def resolve(self, problem: Problem, records: int, box_shapes: np.ndarray) -> Self:
        """A copy with `auto` settings decided. `box_shapes` holds widths and heights at the model's input."""
        return self

    def build(self, problem: Problem) -> Any:
        """A Keras model from images to logits: one per class, or one per class and pixel."""
        raise NotImplementedError

    @property
    def stride(self) -> int:
        """Whole frames are padded to a multiple of this."""
        return 1

    @property
    def size_multiple(self) -> int:
        """`input.size=auto` is rounded to a multiple of this."""
        return self.stride

    @property
    def global_attention(self) -> bool:
        """Whether every cell looks at every other. Frames then go as tiles of about the training crops' size."""
        return False

    def main_output(self, outputs: Any) -> Any:
        """Of the network's outputs, the tensor that our own tasks score."""
        return outputs

    def with_checkpoint(self, checkpoint: HubCheckpoint) -> Self:
        """A copy with the settings that `weights` from the hub decide. A saved config has them, and is not asked."""
        raise ConfigError(
            f"model.weights={checkpoint.name} is not known to fit {type(self).__name__}.",
            "Choose a model that has a backbone, as in +recipe=classifier, or set model.weights=null",
        )

    def input_size(self, checkpoint: HubCheckpoint) -> Size | None:
        """What `input.size=auto` becomes, if the checkpoint decides that and not the data."""
        return None

    def convert_weights(
        self, weights: Conversion, checkpoint: HubCheckpoint, problem: Problem, fresh: dict[str, np.ndarray]
    ) -> None:
        """Name the checkpoint's tensors behind each layer. `fresh` holds the network's arrays as they were built."""

    def usual_rate_groups(self) -> dict[str, float]:
        """What `rate_groups=auto` becomes."""
        return {}

    def rate_of(self, variable: str) -> float:
        """Its multiplier of the learning rate."""
        groups = {} if self.rate_groups == "auto" else self.rate_groups
        if starts := [start for start in groups if start != "backbone" and variable.startswith(start)]:
            return groups[max(starts, key=len)]
        return 1.0 if variable.startswith(self.head_layers) else groups.get("backbone", 1.0)

    def takes_muon(self, variable: str) -> bool:
        """Whether Muon orthogonalises this kernel's steps. If not, it keeps Adam's direction."""
        return not variable.startswith("predict")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backboned(Model):
    """A model built on a feature extractor."""

    backbone: BackboneSetting = dataclasses.field(default="auto", metadata={"dump": catalog.dump_setting})
    """The feature extractor. `auto` is that of `weights`, or else the model's usual one. Give `convnet`,
    `mobilenet_fused`, `mobilenet_v1`, `mobilenet_v2` or one of timm's names, as `resnet50`; a `Backbone` class and its
    settings, as `{_target_: framework.models.ResNet, depths: [1,1,1,1]}`; or any Keras model, as
    `{fn: keras.applications.ResNet50V2, layers: [NAME, ...], arguments: {include_top: false}}`."""
    width: Positive | Auto = "auto"
    """Its channel multiplier. `auto` is 1, but for a detector 0.25 below 1,000 records and 0.5 below 3,000."""
    normalize: bool | Normalization | Auto = "auto"
    """Begin with ImageNet's mean and deviation, or with others, as `{mean: [0.5], std: [0.5]}`.
    `auto` does as `weights` were trained."""
    norm_momentum: Momentum = 0.9
    """Of batch norm's running statistics."""
    fuse_layers: bool = True
    """Fold frozen batch norm into its convolution, and train 1x1 convolutions as matrix products. That is the same
    arithmetic in less time, but it rounds in another order."""

    usual_backbone: ClassVar[str | None] = "mobilenet_v1"

    def __post_init__(self) -> None:
        if self.backbone is None and self.usual_backbone:
            raise SettingError("only a U-Net can do without a backbone. Set backbone to auto")

    @property
    def extractor(self) -> Backbone | None:
        """The backbone, whether the config names it or spells it out."""
        backbone = self.usual_backbone if self.backbone == "auto" else self.backbone
        return catalog.named(backbone) if isinstance(backbone, str) else backbone

    @property
    def global_attention(self) -> bool:
        return bool(self.extractor and self.extractor.global_attention)

    def features(self, image: Tensor) -> Features:
        """Empty without a backbone."""
        backbone = self.extractor
        return backbone.features(self._normalized(image), *self._blocks_and_width) if backbone else {}

    def pooled(self, image: Tensor) -> Tensor:
        """One vector for each image."""
        assert self.extractor
        return self.extractor.pooled(self._normalized(image), *self._blocks_and_width)

    def backbone_shapes(self, problem: Problem) -> Shapes:
        """Of the whole backbone's weights, with the last stages that this model may leave out."""
        shape = (*problem.size, problem.channels) if problem.outputs_vector else (None, None, problem.channels)
        return self.extractor.weight_shapes(shape, *self._blocks_and_width) if self.extractor else {}

    def with_checkpoint(self, checkpoint: HubCheckpoint) -> Self:
        return self.with_backbone(self._backbone_of(checkpoint), checkpoint)

    def with_backbone(self, backbone: Backbone, checkpoint: HubCheckpoint) -> Self:
        """A copy that is ready for this backbone's weights. A setting that is at odds with them is refused."""
        normalization = checkpoint.normalization or backbone.normalization
        model = filled(
            self,
            backbone=catalog.name_of(backbone) or backbone,
            width=1.0,
            input_range=(-1.0, 1.0),
            normalize=True if normalization == IMAGENET else normalization,
            freeze=backbone.early_layers,
        )
        if type(self.backbone) is type(backbone):  # the checkpoint fills in what its settings leave open
            model = dataclasses.replace(model, backbone=filled(self.backbone, **vars(backbone)))
        model._refuse_misfit(backbone, checkpoint)
        return model

    def input_size(self, checkpoint: HubCheckpoint) -> Size | None:
        """Whole images are shown at the size that the weights know. For boxes and masks, that says little."""
        return self._backbone_of(checkpoint).input_size(checkpoint) if self.kinds == ("classification",) else None

    def convert_weights(
        self, weights: Conversion, checkpoint: HubCheckpoint, problem: Problem, fresh: dict[str, np.ndarray]
    ) -> None:
        backbone = self._backbone_of(checkpoint)
        self._refuse_misfit(backbone, checkpoint)
        backbone.convert_weights(weights)

    def usual_rate_groups(self) -> dict[str, float]:
        return self.extractor.rate_groups(pretrained=bool(self.weights)) if self.extractor else {}

    def takes_muon(self, variable: str) -> bool:
        if self.extractor and not self.extractor.takes_muon and not variable.startswith(self.head_layers):
            return False
        return super().takes_muon(variable)

    def _backbone_of(self, checkpoint: HubCheckpoint) -> Backbone:
        return catalog.backbone_of(checkpoint, None if self.backbone == "auto" else self.extractor)

    def _refuse_misfit(self, backbone: Backbone, checkpoint: HubCheckpoint) -> None:
        if self.extractor != backbone or self.width != 1:
            raise ConfigError(
                f"model.weights={checkpoint.name} is for the backbone {catalog.name_of(backbone) or backbone} "
                "at width 1.",
                "Set model.backbone=auto model.width=auto",
            )
        normalization = checkpoint.normalization or backbone.normalization
        if self.normalize is True and normalization != IMAGENET:
            raise ConfigError(
                f"model.weights={checkpoint.name} was trained on pixels with the mean {list(normalization.mean)} and "
                f"deviation {list(normalization.std)}, not ImageNet's.",
                "Set model.normalize=auto",
            )

    @property
    def blocks(self) -> Blocks:
        return Blocks(momentum=self.norm_momentum, pointwise=self.fuse_layers)

    @property
    def _blocks_and_width(self) -> tuple[Blocks, float]:
        return self.blocks, 1.0 if self.width == "auto" else self.width

    def _normalized(self, image: Tensor) -> Tensor:
        normalization = IMAGENET if self.normalize is True else self.normalize
        if not isinstance(normalization, Normalization):
            return image
        bounds, channels = decided(self.input_range), image.shape[-1]
        mean, deviation = (
            np.array(values) if len(values) == channels else np.mean(values)
            for values in (normalization.mean, normalization.std)
        )
        scale = 1 / span(bounds) / deviation
        offset = -bounds[0] * scale - mean / deviation
        return keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="normalize")(image)
