"""Scoring an export beside its checkpoint: the same records, labels and scorer, with the export's own predictions."""

import dataclasses
import time
from pathlib import Path

import numpy as np

from framework.core.console import count, warn
from framework.core.errors import ConfigError, NumericError, first_line, join_truncated
from framework.core.example import Example
from framework.core.lazy import tf
from framework.core.schema import Size
from framework.engine.predict.large_frames import in_numpy
from framework.engine.predict.record_predictor import Scored, ScoredExample
from framework.engine.predict.tally import Tally
from framework.plan.levels import Levels
from framework.plan.resolved import ResolvedPlan
from framework.plan.scale import Scale
from framework.runs.documents import Notes, Scores
from framework.runs.run import Run
from framework.tasks.predictions import Prediction
from framework.transforms.geometry import window
from framework.workflows.export.card import origin_of
from framework.workflows.export.formats import input_names
from framework.workflows.export.runtimes import open_export
from framework.workflows.export.samples import Pictures, pictures_of, resized


class ExportScorer:
    """It follows an evaluation of the checkpoint, and is given each record as that is scored."""

    def __init__(
        self, path: Path, run: Run, resolved: ResolvedPlan, notes: Notes, records: np.ndarray, scale: Scale
    ) -> None:
        self._path, self._resolved, self._notes, self._export = path, resolved, notes, open_export(path)
        self._is_the_runs = self._holds_the_weights_of(run)
        self._levels = Levels.of_inputs(resolved.plan, notes)
        self._tally = Tally(resolved, records, notes["metrics"], added=False)
        exported_at = self._export.card["scale"] if self._export.card else None
        self._magnification = _number(exported_at) / _number(scale) if exported_at not in (None, "fit") else 1.0
        self._seconds: list[float] = []
        self._resized = 0

    def add(self, scored: ScoredExample) -> None:
        pictures = pictures_of(self._resolved.index, scored.record, self._levels)
        size = self._size_for(pictures[0].shape)
        self._resized += size != pictures[0].shape[:2]
        found = self._predicted(resized(pictures, size), scored)
        # The export answers in the pixels that it was given, and the scorer takes those of the model's input.
        given = np.rint(np.array(size[::-1], np.float32) * self._notes["enlargement"])
        shown = self._resolved.shown_sizes[scored.record][::-1]
        with tf.device("CPU"):
            tensors = {name: tf.constant(values) for name, values in found.items()}
            moved = self._resolved.plan.task.predictions.restore(tensors, given, shown.astype(np.float32))
            example = _without_padding(scored.example, shown)
        prediction = {name: np.asarray(values) for name, values in moved.items()}
        self._tally.add(Scored([dataclasses.replace(scored, example=example, prediction=prediction)], []))

    def result(self, of_checkpoint: Scores) -> Scores:
        scores, card = self._tally.result(), self._export.card
        del scores["loss"]  # the checkpoint's: an export yields no logits
        scores["intervals"].pop("loss", None)
        plan = self._resolved.plan
        metric = plan.criterion.metric if plan.criterion.metric in scores else plan.task.metric
        before, after = of_checkpoint.get(metric), scores.get(metric)
        return {
            "path": self._path,
            "format": self._export.kind,
            "run": card["run"] if card else None,
            "same_weights": self._is_the_runs,
            "resized": self._resized,
            "milliseconds": 1000 * float(np.median(self._seconds)) if self._seconds else None,
            "metric": metric,
            "change": None if before is None or after is None else after - before,
            "scores": scores,
        }

    def _holds_the_weights_of(self, run: Run) -> bool | None:
        """Other weights are scored only if they have seen the same records, so that the split is as new to them."""
        if not self._export.card:
            warn(f"{self._path} does not say which run it is from, so it may have trained on these records.")
            return None
        theirs, ours = self._export.card["run"], origin_of(run)
        if theirs["weights_digest"] == ours["weights_digest"]:
            return True
        named = f"{self._path} is from another run or checkpoint: step {theirs['step']:,} of {theirs['name']}"
        if theirs["records_digest"] != ours["records_digest"]:
            raise ConfigError(
                f"{named}. That learnt from other records than {run} did, so it may have seen these.",
                f"Give that run's folder in place of {run}.",
            )
        warn(f"{named}, and not step {ours['step']:,} of {run}. The two columns are two models.")
        return False

    def _size_for(self, shape: tuple[int, ...]) -> Size:
        height, width = (max(round(side * self._magnification), 1) for side in shape[:2])
        return self._export.size or (height, width)

    def _predicted(self, pictures: Pictures, scored: ScoredExample) -> Prediction:
        names, record = input_names([levels.spec for levels in self._levels]), self._resolved.index.names[scored.record]
        try:
            if not self._seconds:
                self._export.last_of(names, pictures)  # the first call is slow
            start = time.perf_counter()
            found = self._export.last_of(names, pictures)
            self._seconds.append(time.perf_counter() - start)
        except Exception as error:  # each runtime has its own
            raise self._misfit(f"it fails on {record}: {first_line(error)}") from None
        classes = np.atleast_2d(found.pop("class_names", []))[0]
        classes = [name.decode() if isinstance(name, bytes) else name for name in classes]
        if classes != list(self._notes["problem"]["class_names"]):
            raise self._misfit(f"it has {count(len(classes), 'class')} of its own ({join_truncated(classes)})")
        if found.keys() != scored.prediction.keys():
            raise self._misfit(f"it yields {join_truncated(found)}, and the run {join_truncated(scored.prediction)}")
        if not all(np.isfinite(values).all() for values in found.values()):
            raise NumericError(f"the prediction of {self._path} for {record} is not finite.", "Use another --format.")
        return found

    def _misfit(self, reason: str) -> ConfigError:
        return ConfigError(f"{self._path} does not suit this run: {reason}.", "Give the run that it was exported from.")


def _number(scale: Scale | str) -> float:
    return 1.0 if scale is None or isinstance(scale, str) else scale


def _without_padding(example: Example, extent: np.ndarray) -> Example:
    if np.array_equal(example.extent, extent):
        return example
    return in_numpy(window(example, tf.constant([0, 0]), tf.constant(extent, tf.int32), 0.0))
