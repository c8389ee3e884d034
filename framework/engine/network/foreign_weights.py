"""Weights that were trained by timm, transformers or Keras, under our layers' names."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from framework.core.errors import ConfigError, first_line
from framework.core.lazy import keras
from framework.engine.devices.isolation import own_keras_session
from framework.models.backbones.conversion import Conversion
from framework.models.backbones.hub import FROM_SCRATCH, HubCheckpoint
from framework.models.backbones.keras_mobilenet import KerasMobileNet
from framework.models.base import Backboned, Model, Problem

Weights = dict[str, np.ndarray]  # by our variables' names


class Offer(NamedTuple):
    arrays: Weights
    spare: set[str]  # layers that a model may do without, such as a head


def from_hub(model: Model, problem: Problem, fresh: Weights) -> Offer:
    """The whole backbone is compared, also where the model uses only its first stages."""
    checkpoint = HubCheckpoint(str(model.weights))
    weights = Conversion(checkpoint.tensors())
    model.convert_weights(weights, checkpoint, problem, fresh)
    wanted = {name: values.shape for name, values in fresh.items()}
    if isinstance(model, Backboned) and weights.arrays.keys() - wanted.keys():
        with own_keras_session(0):
            wanted = model.backbone_shapes(problem) | wanted
    for name, values in weights.arrays.items():
        if name not in wanted or for_channels(values, wanted[name]).shape != wanted[name]:
            weights.misshapen.extend(weights.sources[name])
    if differences := weights.differences(model.allow_missing):
        raise ConfigError(
            f"model.weights={model.weights} is of another architecture than this model: it has {differences}.",
            "Set model.backbone=auto, and keep the checkpoint's own config.json beside its weights.",
        )
    return Offer(weights.arrays, {name.rpartition("/")[0] for name in weights.arrays})  # all of it is accounted for


def for_channels(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A colour stem for grey images, further bands or several inputs. It responds about as strongly as before."""
    if not (kernel.ndim == len(shape) == 4 and kernel.shape[2] == 3 != shape[2]):
        return kernel
    channels = shape[2]
    return kernel.sum(2, keepdims=True) if channels == 1 else kernel[:, :, np.arange(channels) % 3] * 3 / channels


def from_keras(model: Model) -> Offer:
    assert isinstance(model, Backboned) and isinstance(model.extractor, KerasMobileNet)
    source = str(model.weights)
    try:
        return _read_keras(model.extractor, source, float(model.width))
    except Exception as error:  # Keras and h5py each have their own ways to fail
        verb = "download" if source == "imagenet" else "read"
        raise ConfigError(
            f"cannot {verb} model.weights={source}: {first_line(error.__cause__ or error)}",
            f"{FROM_SCRATCH}, or give a file that you have.",
        ) from None


def _read_keras(backbone: KerasMobileNet, source: str, width: float) -> Offer:
    if source.endswith(".keras"):
        donor = keras.saving.load_model(source, compile=False, safe_mode=True)
    else:
        donor = backbone.donor(source, width)
    offer, is_head = Offer({}, set()), False
    for layer in donor.layers:
        name = backbone.our_name(layer.name)
        is_head = is_head or isinstance(layer, keras.layers.Flatten) or type(layer).__name__.startswith("Global")
        offer.arrays.update({f"{name}/{weight.name}": weight.numpy() for weight in layer.weights})
        if is_head or layer.name in backbone.top_layers:
            offer.spare.add(name)
    if source.endswith(".weights.h5"):
        _add_unread(offer, source, donor)
    return offer


def _add_unread(offer: Offer, source: str, donor: Any) -> None:
    """Keras reads the layers that it has, by their class and number, and passes over any further ones."""
    import h5py
    from keras.src.utils.naming import to_snake_case

    read = Counter(to_snake_case(type(layer).__name__) for layer in donor.layers)
    known = {f"{kind}_{number}" if number else kind for kind, total in read.items() for number in range(total)}
    with h5py.File(source, "r") as file:
        for name, layer in file.get("layers", {}).items():
            if name in known:
                continue
            arrays = {f"{name}/{key}": values[()] for key, values in layer.get("vars", {}).items()}
            offer.arrays.update(arrays)
            if all(values.ndim < 4 or values.shape[:2] == (1, 1) for values in arrays.values()):
                offer.spare.add(name)  # it looks at no neighbouring pixels
