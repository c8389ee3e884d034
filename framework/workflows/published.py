"""A published detector, used as it is. It is converted once into a run in the cache, which then opens as any other."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from framework.core.errors import ConfigError
from framework.core.schema import Size, convert
from framework.engine.devices.devices import Devices
from framework.engine.network.network import Network
from framework.engine.network.pretrained import with_pretrained
from framework.io.cache import cached_folder, digest, stamp_of
from framework.io.storage import write_json, write_text
from framework.models import Problem
from framework.models.backbones.hub import WEIGHTS_FILE, HubCheckpoint, is_hub_checkpoint
from framework.models.detectors.detr.checkpoints import classes_in
from framework.plan.inheritance import inherited
from framework.plan.plan import Plan
from framework.runs import provenance, saved_config
from framework.runs.checkpoints import Checkpoint
from framework.runs.documents import Notes
from framework.runs.run import FORMAT, Run

_USUAL_SIDES = {"shortest_edge": 800, "longest_edge": 1333}
_LEAST_SCORE = 0.7  # DETR's scores run high: below this, most boxes repeat others. --min-score lowers it
_ANY_SIZE = 1e6  # pixels: no image is too large or too long, since each is brought to the model's own size


def run_folder(name: str | Path) -> Path:
    """The folder itself, unless this names a checkpoint on the hub or one that was downloaded."""
    if not is_hub_checkpoint(str(name)):
        return Path(name)
    checkpoint = HubCheckpoint(str(name))
    classes = _classes(checkpoint)
    plan = _plan(checkpoint, classes)
    stamps = [stamp_of(str(path)) for path in (name, Path(name, WEIGHTS_FILE))]  # of a local copy, which may change
    key = digest(provenance.versions(), plan.config(), stamps)
    return cached_folder("unpacked", key, lambda folder: _write_run(Run(folder), plan, _notes(plan, checkpoint)))


def _classes(checkpoint: HubCheckpoint) -> dict[int, str]:
    try:
        model_type = checkpoint.model_type
    except ConfigError as error:
        raise ConfigError(
            f"{checkpoint.name} is not a run, and cannot be used as a published model.",
            str(error).splitlines()[0].removeprefix("model.weights="),
            "Give the folder that `train` named, or a detector such as facebook/detr-resnet-50.",
        ) from None
    if model_type != "detr" or not classes_in(checkpoint):
        raise ConfigError(
            f"{checkpoint.name} cannot be used without training. A DETR can, such as facebook/detr-resnet-50.",
            f"To start a training from it, set model.weights={checkpoint.name}",
        )
    return classes_in(checkpoint)


def _sides(checkpoint: HubCheckpoint) -> Size:
    """The shorter side that it was trained on, and the longest that the other may be."""
    stated = checkpoint.preprocessor.get("size")
    sides = _USUAL_SIDES | dict(stated) if isinstance(stated, Mapping) else _USUAL_SIDES
    shorter, longer = convert(Size, [sides[name] for name in _USUAL_SIDES], f"{checkpoint.name}: size")
    return shorter, longer


def _plan(checkpoint: HubCheckpoint, classes: dict[int, str]) -> Plan:
    shorter, longer = _sides(checkpoint)
    names = tuple(classes.values())
    data = {"_target_": "framework.sources.AutoDetect", "range": [0, 255], "classes": names, "flip_idx": []}
    plan = Plan.of(
        {
            "data": data | {"mask_coding": "stored"},
            "model": {"_target_": "framework.models.Detr", "weights": checkpoint.name},
            "task": {"_target_": "framework.tasks.Detection", "min_score": _LEAST_SCORE},
            "input": {"fit": "crop", "size": [shorter, longer], "scale": 1, "frame_side": shorter, "ignore_cut": False},
        }
    )
    problem = Problem(kind="detection", size=(shorter, longer), channels=3, class_names=names)
    model = inherited(plan.model, plan.input).resolve(problem, 0, np.zeros((0, 2)))
    return dataclasses.replace(plan, model=model, task=dataclasses.replace(plan.task, problem=problem, model=model))


def _notes(plan: Plan, checkpoint: HubCheckpoint) -> Notes:
    shorter, longer = _sides(checkpoint)
    return {
        "step": 0,
        "problem": dataclasses.asdict(plan.task.problem),
        "inputs": [{"name": "image", "role": "input", "channels": 3, "dtype": "uint8"}],
        "class_ids": list(classes_in(checkpoint)),
        "enlargement": 1.0,
        "frame": [shorter, longer],
        "sides": [1.0, _ANY_SIZE],
        "aspects": [1 / _ANY_SIZE, _ANY_SIZE],
        "shown_sides": [shorter, longer],
    }


def _write_run(run: Run, plan: Plan, notes: Notes) -> None:
    network = Network(plan.task, plan.seed, Devices.start(dataclasses.replace(plan.runtime, strategy="single")))
    run.checkpoints.folder.mkdir()
    Checkpoint(with_pretrained(plan, network.arrays(network.initial_state())), notes).save(run.checkpoints.best)
    write_text(run.folder / "config.yaml", saved_config.to_yaml(plan.config()))
    write_json(run.folder / "manifest.json", {"format": FORMAT, "status": "finished"})
