"""A checkpoint as timm and transformers publish it: on Hugging Face, in a downloaded folder, or as one file."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from framework.core.errors import ConfigError, first_line, join_truncated, missing_extra
from framework.core.schema import Positive, Size, build, convert
from framework.io.storage import read_json

WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE, _PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"
FROM_SCRATCH = "To train from scratch, set model.weights=null"
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_NAMES_OF_VARIANTS = re.compile(r"tf_(efficientnet|mobilenet)|resnetblur|\.(ra4|miil)_")
_WELL_KNOWN = (  # plain networks with ImageNet's mean, at 224 pixels
    "timm/mobilenetv2_100.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/resnet18.a1_in1k",
)
_HARMLESS_ARGUMENTS = re.compile(r"num_classes|in_chans|global_pool|\w*drop_\w*rate|bn_momentum|dynamic_img_size")


@dataclasses.dataclass(frozen=True)
class Normalization:
    """For each channel, as fractions of the pixels' range."""

    mean: Annotated[tuple[Annotated[float, Field(allow_inf_nan=False)], ...], Field(min_length=1)]
    std: Annotated[tuple[Positive, ...], Field(min_length=1)]


IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def is_hub_checkpoint(weights: str) -> bool:
    """`OWNER/NAME` is taken for a name on the hub, unless it reads as a path below the working folder."""
    if _local_file(weights):
        return True
    name = _HUB_NAME.fullmatch(weights)
    if not name or Path(weights).exists() or weights.endswith(".npz"):
        return False
    return name[1] == "timm" or not Path(name[1]).exists()


@dataclasses.dataclass(frozen=True)
class HubCheckpoint:
    """Its files are fetched as they are needed, so a family that we lack is refused before its weights download."""

    name: str
    planning: bool = False  # the usual checkpoints' names then stand for their configs, so `check` works offline

    @property
    def is_local(self) -> bool:
        return _local_file(self.name) is not None

    @functools.cached_property
    def config(self) -> Mapping[str, Any]:
        """Empty for a file that has no `config.json` of timm's or transformers' beside it."""
        if self.planning and self.name in _WELL_KNOWN and not self.is_local:
            return {"architecture": self.name.removeprefix("timm/")}
        config = self._read(_CONFIG_FILE)
        if {"architecture", "pretrained_cfg", "model_type"} & config.keys():
            return config
        path = self._path(WEIGHTS_FILE)
        # timm's `tf_` variants have the shapes of the plain networks. The hub's cache names them four folders up.
        if variant := _NAMES_OF_VARIANTS.search("/".join(path.absolute().parts[-4:])):
            raise ConfigError(
                f"{path} is named like a variant ({variant[0]}) that pads or normalises otherwise.",
                f"Put timm's config.json for it in {path.parent}",
            )
        return {}

    @functools.cached_property
    def preprocessor(self) -> Mapping[str, Any]:
        """transformers' `preprocessor_config.json`. Empty if there is none."""
        return self._read(_PREPROCESSOR_FILE) if self.model_type else {}

    @property
    def architecture(self) -> str:
        """timm's name for the network. Empty for any other checkpoint."""
        return str(self.config.get("architecture", "")).partition(".")[0]

    @property
    def model_type(self) -> str:
        """transformers' name for the family. Empty for any other checkpoint."""
        return "" if self.architecture else str(self.config.get("model_type", ""))

    @property
    def normalization(self) -> Normalization | None:
        if self.preprocessor.get("do_normalize") is False:
            return Normalization((0.0,), (1.0,))
        mean = self.preprocessor.get("image_mean", self._timm_settings.get("mean"))
        std = self.preprocessor.get("image_std", self._timm_settings.get("std"))
        if mean is None or std is None:
            return None
        stated = {"mean": np.ravel(mean).tolist(), "std": np.ravel(std).tolist()}
        return build(Normalization, stated, f"{self.name}: normalization")

    @property
    def size(self) -> Size | None:
        """The height and width of the images that it was trained on."""
        size = self.preprocessor.get("crop_size") or self.preprocessor.get("size")
        if isinstance(size, Mapping):
            size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
        size = size or self._timm_settings.get("input_size")
        if not size:
            return None
        sides = size[-2:] if isinstance(size, list) else [size, size]
        height, width = convert(Size, sides, f"{self.name}: size")
        return height, width

    def model_args(self, **fields: str) -> dict[str, Any]:
        """What timm was told besides the architecture's name, under our `fields`. Any other argument is refused."""
        stated = self.config.get("model_args") or {}
        if unknown := [name for name in stated if name not in fields and not _HARMLESS_ARGUMENTS.fullmatch(name)]:
            raise self.unsupported(f"another {join_truncated(unknown)}")
        return {field: stated[name] for name, field in fields.items() if name in stated}

    def require(self, config: Mapping[str, Any], **values: Any) -> None:
        """Refuse a config of transformers' that has any other value under these keys."""
        for key, value in values.items():
            if config.get(key, value) != value:
                raise self.unsupported(f"{key}={config[key]}")

    def unsupported(self, what: str) -> ConfigError:
        return ConfigError(
            f"model.weights={self.name} is for {self.architecture or self.model_type} with {what}, "
            "which Interlock does not build.",
            "Choose a checkpoint of the plain architecture, or write a backbone for this one: see docs/models.md.",
        )

    def tensors(self, values: bool = True) -> dict[str, np.ndarray]:
        """Under PyTorch's names. Without `values` they are zeros that take no memory, and only the header is read."""
        try:
            from safetensors import SafetensorError, safe_open
        except ImportError:
            raise missing_extra("loading pretrained weights", "pretrained") from None
        path = self._path(WEIGHTS_FILE)
        try:
            with safe_open(path, "numpy") as file:
                names = [name for name in file.keys() if not name.endswith("num_batches_tracked")]  # noqa: SIM118
                if values:
                    return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}
                return {name: np.broadcast_to(np.float32(0), file.get_slice(name).get_shape()) for name in names}
        except (OSError, SafetensorError) as error:
            raise ConfigError(
                f"cannot read {path}: {first_line(error)}",
                f"Weights are read from one .safetensors file, and never from a pickle. {FROM_SCRATCH}",
            ) from None

    @property
    def _timm_settings(self) -> Mapping[str, Any]:
        """Older releases of timm kept them at the top."""
        settings = self.config.get("pretrained_cfg")
        return settings if isinstance(settings, Mapping) else self.config

    def _path(self, file: str) -> Path:
        weights = _local_file(self.name)
        if not weights:
            return _downloaded(self.name, file)
        return weights if file == WEIGHTS_FILE else weights.with_name(file)

    def _read(self, file: str) -> Mapping[str, Any]:
        try:
            values = read_json(self._path(file))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"cannot read {self._path(file)}, which says how the weights were trained: {first_line(error)}",
                "Download it again.",
            ) from None
        return values if isinstance(values, dict) else {}


def _local_file(weights: str) -> Path | None:
    if weights.endswith(".safetensors"):
        return Path(weights)
    folder = Path(weights)
    is_snapshot = any((folder / file).is_file() for file in (WEIGHTS_FILE, _CONFIG_FILE))
    return folder / WEIGHTS_FILE if is_snapshot else None


@functools.cache  # a plan is checked several times, and each look at the hub is a request
def _downloaded(name: str, file: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError
    except ImportError:
        raise missing_extra("loading pretrained weights", "pretrained") from None
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the client, and the HTTP library under it, each have their own ways to fail
        if file == _PREPROCESSOR_FILE and isinstance(error, RemoteEntryNotFoundError):
            raise FileNotFoundError(file) from None
        cause = error.__cause__ or error  # the client blames the connection for every refusal
        raise ConfigError(
            f"model.weights={name} is not a run or a file here, and Interlock cannot download its {file} from "
            f"Hugging Face: {first_line(cause)}",
            f"{FROM_SCRATCH}, or give a folder that you have.",
        ) from None
