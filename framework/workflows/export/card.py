"""What an export says of itself. It lies inside the file, as JSON, so the two cannot be parted."""

from typing import Any, TypedDict

import numpy as np

from framework.core.ranges import Range
from framework.engine.predict.inference import Inference
from framework.io.cache import digest
from framework.runs import provenance
from framework.runs.run import Run
from framework.workflows.export.samples import is_published
from framework.workflows.prediction.inputs import turns_photos
from framework.workflows.thresholds import Thresholds


class Origin(TypedDict):
    name: str  # of the run's folder, or of a published model
    step: int
    weights_digest: str
    records_digest: str | None  # of the images that it trained and validated on


class Tensor(TypedDict):
    dtype: str
    shape: list[int | None]  # None for any length


class Input(Tensor):
    stands_for: Range  # what 0 to 255 is in the training data's units


class Card(TypedDict):
    interlock: str | None
    task: str
    run: Origin
    classes: list[str]
    class_ids: list[int]  # as the training data numbered them
    keypoints: list[str]
    thresholds: dict[str, float]
    min_score: str | None  # how they were asked for
    inputs: dict[str, Input]
    upright: bool  # photos are turned as their EXIF says
    scale: float | str | None  # the `--scale` with which `predict` gives the same at every size
    training_size: list[int]
    outputs: dict[str, Tensor]
    validation: dict[str, float]  # the checkpoint's scores


def origin_of(run: Run) -> Origin:
    best = run.best()
    name, records = run.config["model"].get("weights"), None
    if not is_published(run):
        seen, name = run.seen(), run.folder.resolve().name
        records = digest(np.unique(seen.hashes), np.unique(seen.hashes[seen.trained]))
    return Origin(name=name, step=best.step, weights_digest=best.weights_digest, records_digest=records)


def card_for(run: Run, inference: Inference, serve: Any, thresholds: Thresholds) -> Card:
    """`serve` is the `tf.function` that is exported."""
    inputs = zip(serve.input_signature, inference.levels, strict=True)
    return Card(
        interlock=provenance.versions()["interlock-train"],
        task=type(inference.task).__name__,
        run=origin_of(run),
        classes=list(inference.problem.class_names),
        class_ids=inference.class_ids,
        keypoints=list(getattr(inference.task, "point_names", ())),
        thresholds=thresholds.by_class,
        min_score=thresholds.asked,
        inputs={spec.name: Input(**_described(spec), stands_for=levels.byte_range) for spec, levels in inputs},
        upright=turns_photos(inference.plan),
        scale=_scale_inside(inference),
        training_size=list(inference.frame),
        outputs={name: _described(output) for name, output in serve.get_concrete_function().structured_outputs.items()},
        validation={name: score for name, score in inference.scores.items() if isinstance(score, float)},
    )


def _described(tensor: Any) -> Tensor:
    return Tensor(dtype=tensor.dtype.name, shape=tensor.shape.as_list())


def _scale_inside(inference: Inference) -> float | str | None:
    if not inference.depends_on_scale:
        return None
    return inference.scale or (1 if inference.plan.input.fit == "crop" else "fit")
