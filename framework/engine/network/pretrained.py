"""Starting from other weights. Every array is matched, new or known to be spare, and a surprise is an error."""

import numpy as np

from framework.core.console import count, say
from framework.core.errors import ConfigError, join_truncated
from framework.core.schema import decided
from framework.engine.devices.isolation import own_keras_session
from framework.engine.network.foreign_weights import Offer, Weights, for_channels, from_hub, from_keras
from framework.models import Ssd, Unet
from framework.models.backbones.hub import FROM_SCRATCH
from framework.models.base import Backboned, Model
from framework.plan.inheritance import checkpoint_at, kind_of_weights
from framework.plan.plan import Plan


def with_pretrained(plan: Plan, fresh: Weights) -> Weights:
    """`fresh` holds the model's arrays as a checkpoint names them."""
    model, last_layer = plan.model, _last_layer(fresh, plan.model)
    offer = _offer(plan, fresh, last_layer)
    offered = offer.arrays
    loaded, new, missed = {}, list[str](), list[str]()
    for key, values in fresh.items():
        name, found = key.removeprefix("model/"), offered.get(key.removeprefix("model/"))
        if found is not None:
            found = for_channels(found, values.shape)
        if values.dtype != np.float32:
            continue
        if found is not None and found.shape == values.shape:
            loaded[key] = found.astype(np.float32)
        else:
            (new if name.startswith(model.head_layers) or key.startswith(f"{last_layer}/") else missed).append(name)
    unused = [name for name in offered if f"model/{name}" not in loaded and name not in new]
    if not loaded or (missed and not model.allow_missing):
        raise ConfigError(
            f"model.weights={model.weights} has nothing that fits {count(len(missed), 'array')} of this model: "
            f"{join_truncated(missed, 3)}. {len(loaded):,} fit, "
            f"and {len(unused):,} of its own are left over: {join_truncated(unused, 3)}.",
            "Give model.backbone and model.width the values that it was made with, or set model.allow_missing=true",
        )
    if not model.allow_missing:
        _refuse_leftovers(plan, {name: offered[name] for name in unused if name.rpartition("/")[0] not in offer.spare})
    if bad := [name for name, values in loaded.items() if not np.isfinite(values).all()]:
        raise ConfigError(
            f"model.weights={model.weights} holds values that are not finite, in {join_truncated(bad, 3)}.",
            FROM_SCRATCH,
        )
    say(_account(model, new, missed))
    return fresh | loaded


def _offer(plan: Plan, fresh: Weights, last_layer: str) -> Offer:
    kind = kind_of_weights(plan.model.weights)
    if kind == "run":
        return _from_run(plan, fresh, last_layer)
    if kind == "keras":
        return from_keras(plan.model)
    return from_hub(plan.model, plan.task.problem, {key.removeprefix("model/"): fresh[key] for key in fresh})


def _account(model: Model, new: list[str], missed: list[str]) -> str:
    if not new and not missed:
        sentences = [f"weights: the whole model starts from {model.weights}."]
    else:
        sentences = [f"weights: the backbone starts from {model.weights}."]
    if new:
        sentences.append("The new layers after it learn from your data.")
    if layers := dict.fromkeys(name.rpartition("/")[0] for name in missed):
        sentences.append(f"It lacks {count(len(layers), 'layer')}, left at random values: {join_truncated(layers, 3)}.")
    if (share := decided(model.rate_groups).get("backbone", 1)) != 1:
        sentences.append(f"The backbone learns at {share:g} of the rate (model.rate_groups).")
    return " ".join(sentences)


def _last_layer(arrays: Weights, model: Model) -> str:
    """A checkpoint lists frozen layers after the others, wherever they lie in the network."""
    layers = [name.removesuffix("/kernel") for name in arrays if name.endswith("/kernel")]
    frozen = () if model.freeze == "auto" else model.freeze
    predicting = [layer for layer in layers if layer.rpartition("/")[2].startswith("predict")]
    trained = [layer for layer in layers if not layer.rpartition("/")[2].startswith(frozen)]
    return (predicting or trained or layers or [""])[-1]


def _refuse_leftovers(plan: Plan, unused: Weights) -> None:
    """Only the backbone's last stages may go unused. Without any other layer, those after it compute something else."""
    model = plan.model
    if unused and isinstance(model, Backboned):
        with own_keras_session(0):
            whole = model.backbone_shapes(plan.task.problem)
        unused = {name: values for name, values in unused.items() if whole.get(name) != values.shape}
    if unused:
        raise ConfigError(
            f"model.weights={model.weights} is of another architecture: this model has no place for "
            f"{count(len(unused), 'array')} of it: {join_truncated(unused, 3)}.",
            "Give the model the settings that it was made with, or set model.allow_missing=true to load what fits.",
        )


def _from_run(plan: Plan, fresh: Weights, last_layer: str) -> Offer:
    checkpoint = checkpoint_at(str(plan.model.weights))
    before, now = list(checkpoint.notes.get("problem", {}).get("class_names", ())), plan.task.problem.class_names
    offered = {name: values for name, values in checkpoint.arrays.items() if name.startswith("model/")}
    spare = _head_of(offered, plan.model, last_layer)
    if tuple(before) != now:
        rows = [before.index(name) if name in before else None for name in now]
        class_free = tuple(f"model/{layer}" for layer in plan.model.class_free_layers)
        predicting = [name for name in offered if name.startswith(("model/predict", f"{last_layer}/"))]
        for name in (name for name in predicting if not name.startswith(class_free)):
            head = offered.pop(name)
            if name in fresh and (kept := _carried(head, fresh[name], len(before), rows, plan.model)) is not None:
                offered[name] = kept
        if new := [name for name, row in zip(now, rows, strict=True) if row is None]:
            say(f"weights: the run knew {len(now) - len(new):,} of {len(now):,} classes; new: {join_truncated(new)}.")
    arrays = {name.removeprefix("model/"): values for name, values in offered.items() if values.dtype == np.float32}
    return Offer(arrays, spare)


def _head_of(offered: Weights, model: Model, last_layer: str) -> set[str]:
    """The layers of an earlier run's head. Its last layer is one, unless our own last layer comes before that."""
    layers = {name.removeprefix("model/").rpartition("/")[0] for name in offered}
    head = {layer for layer in layers if layer.startswith((*model.head_layers, *Ssd.head_layers, *Unet.head_layers))}
    if last_layer.removeprefix("model/") not in layers:
        head.add(_last_layer(offered, model).removeprefix("model/"))
    return head


def _carried(old: np.ndarray, fresh: np.ndarray, known: int, rows: list[int | None], model: Model) -> np.ndarray | None:
    """A predicting layer's array with the outputs that still mean the same: those of known classes, and of boxes."""
    free = model.class_free_outputs
    pairs = [(n, n) for n in range(free)] + [(free + n, free + row) for n, row in enumerate(rows) if row is not None]
    groups = fresh.shape[-1] // max(free + len(rows), 1)
    if not pairs or old.shape != (*fresh.shape[:-1], groups * (free + known)) or fresh.shape[-1] % (free + len(rows)):
        return None
    ours, theirs = map(list, zip(*pairs, strict=True))
    carried = fresh.reshape(-1, groups, free + len(rows)).copy()
    carried[..., ours] = old.reshape(-1, groups, free + known)[..., theirs]
    return carried.reshape(fresh.shape)
