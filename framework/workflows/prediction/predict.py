"""`interlock predict`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.console import count, progress, warn
from framework.core.errors import ConfigError, DataError, RecordError
from framework.engine.predict.inference import Inference
from framework.io.outputs import claim
from framework.io.storage import write_json, write_text
from framework.io.tables import to_csv
from framework.plan.levels import RangeError
from framework.plan.scale import Scale, refuse_far_sizes
from framework.runs.run import Run
from framework.tasks.predictions import Entry
from framework.workflows.opening import Amend, plan_of
from framework.workflows.prediction.drafts import Draft
from framework.workflows.prediction.image_ids import image_ids
from framework.workflows.prediction.inputs import InputItem
from framework.workflows.prediction.labeller import Labeller
from framework.workflows.prediction.ranking import Ranked
from framework.workflows.scoring import as_trained
from framework.workflows.thresholds import MinScore, lowest_score

ENTRIES, RANKING = "predictions.json", "ranking.csv"
_STATE_THE_RANGE = "To convert it, say what its darkest and brightest possible values are: --range LOW HIGH"


def open_inference(
    run: Run,
    amend: Amend = dict,
    trust: bool = False,
    min_score: MinScore = None,
    scale: Scale = None,
    max_detections: int | None = None,
) -> Inference:
    least = lowest_score(min_score)
    best, config = run.best(), run.config
    if config["runtime"]["device"] == "gpu":  # a model that needed one to train is used anywhere
        config["runtime"]["device"] = "auto"
    if max_detections is not None:
        if "max_detections" not in config["task"]:
            raise ConfigError("--max-detections is for boxes, and this run finds none.", "Leave it out.")
        config["task"]["max_detections"] = max_detections
    plan = as_trained(run, plan_of(config, trust, amend, unused=("data", "metrics", "optimizer")), best.notes)
    return Inference(dataclasses.replace(plan, task=plan.task.with_min_score(least)), best, scale)


@dataclasses.dataclass(frozen=True)
class Predicted:
    entries: list[Entry]
    most_useful: list[Entry]  # the same, with the most worth labelling first
    data_set: dict[str, Any] | None  # what `convert` says of the draft


def predict(labeller: Labeller, items: Iterable[InputItem], draft: Draft | None = None) -> Predicted:
    """Writes the entries, their ranking, pictures and the task's own files. One bad file costs no other its result."""
    inference, items, failures = labeller.inference, list(items), list[str]()
    advice = "Check that file, or copy it again."
    names = inference.predictions.documents([], inference.class_ids, list)
    refuse_ahead(labeller, items, [labeller.out / name for name in (ENTRIES, RANKING, *names)])

    def usable(item: InputItem, entries: Iterator[Entry]) -> Iterator[Entry]:
        nonlocal advice
        done = 0
        try:
            for entry in entries:
                done += 1
                yield entry
        except (RecordError, OSError) as error:
            failures.append(f"{item}{f', from frame {done:,} on' if done else ''}: {error}")
            warn(f"skipped {failures[-1]}")
            if isinstance(error, RangeError):
                advice = _STATE_THE_RANGE

    total = None if any(item.is_moving for item in items) else len(items)
    results = ((item, entry) for item, own in labeller.entries(items) for entry in usable(item, own))
    found = list(progress("predict", results, unit=" images", total=total))
    entries = [entry for _, entry in found]
    if not entries:
        raise DataError(f"no image could be used: {next(iter(failures), 'there is no frame')}.", advice)
    if failures:
        warn(f"skipped {len(failures):,} of {count(len(items), 'file')}. {advice}")
    labeller.warn_of_hidden_objects()
    documents = inference.predictions.documents(
        entries, inference.class_ids, lambda: image_ids(entries, inference.plan.data)
    )
    for name, document in {ENTRIES: entries, **documents}.items():
        write_json(labeller.out / name, document)
    ranked = labeller.ranking.ranked()
    write_text(labeller.out / RANKING, to_csv(_ranking_rows(entries, ranked)))
    order = [one.place for one in ranked]
    return Predicted(entries, [entries[place] for place in order], draft.write(found, order) if draft else None)


def _ranking_rows(entries: list[Entry], ranked: list[Ranked]) -> Iterator[Sequence[object]]:
    yield "rank", "image", "frame", "uncertainty", "novelty"
    for rank, (place, uncertainty, novelty) in enumerate(ranked, 1):
        yield rank, entries[place]["image"], entries[place].get("frame"), uncertainty, novelty


def refuse_ahead(labeller: Labeller, items: Sequence[InputItem], documents: Sequence[Path] = ()) -> None:
    """What would spoil the whole command is refused before anything is written."""
    inference = labeller.inference
    if inference.depends_on_scale:
        sized = [(f"image {item}", size) for item in items if (size := item.size)]
        names, sizes = [name for name, _ in sized], np.array([size for _, size in sized])
        refuse_far_sizes(inference.plan, inference.notes, names, sizes, inference.scale)
    if not labeller.out.exists():
        claim([labeller.out])
        return
    outputs = [*documents, *(path for item in items for path in labeller.outputs(item))]
    inputs = {file.resolve() for item in items for file in item.files}
    if reused := next((path for path in outputs if path.resolve() in inputs), None):
        raise ConfigError(f"{reused} is one of the images to predict for, and would be lost.", "Choose another --out.")
    claim(outputs)
