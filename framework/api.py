"""Interlock for notebooks and scripts. Failures raise `InterlockError`, with the message that a command would print."""

import functools
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.config.composer import Composer
from framework.core.errors import InterlockError
from framework.engine.devices.isolation import op_settings_restored
from framework.engine.predict.predictor import Predictor
from framework.io.cache import stamp_of
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.plan.scale import Scale
from framework.reports.run_card import run_card
from framework.runs import run as stored
from framework.runs.documents import Scores
from framework.runs.trust import vetted
from framework.workflows import train as training
from framework.workflows.dataset import guarded_batches
from framework.workflows.evaluate import evaluate
from framework.workflows.export.export import export
from framework.workflows.opening import Amend
from framework.workflows.prediction.labeller import Labeller, predictor_for
from framework.workflows.prediction.predict import open_inference
from framework.workflows.prediction.results import Pictures, Result, results_for
from framework.workflows.published import run_folder
from framework.workflows.resume import resume
from framework.workflows.thresholds import MinScore, Thresholds, thresholds_for

__all__ = ["InterlockError", "Result", "Run", "compose", "dataset", "open_run", "train"]


def compose(*overrides: str, config_dir: str | None = None, trust: bool = False) -> dict[str, Any]:
    """The checked config that `train OVERRIDES` would use, as plain values.

    `trust` is for a `config_dir` that lies in a run or a sweep.
    """
    return Plan.of(Composer(config_dir, trust=trust).compose(overrides)).config()


def dataset(config: dict[str, Any], first_step: int = 1) -> Any:
    """The `tf.data.Dataset` of exactly the batches that training would see.

    Each is a dict of `image`, `records`, and `label`, `tags`, `numbers`, `mask`, `target`, or ragged `boxes` and
    `classes`. It is guarded as by `guard.dataset`: a bad batch raises, and the message names the record and stage.
    """
    resolved = ResolvedPlan.of(Plan.of(config))
    resolved.findings.refuse_errors("")
    resolved.refuse_if_unusable(training=True)
    return guarded_batches(resolved, first_step)


def train(config: dict[str, Any], folder: str | Path) -> "Run":
    """The process is left as it is: TensorFlow's threads and kernels, and Keras's session, seed and dtype policy."""
    with op_settings_restored():
        return open_run(training.train(Plan.of(config), Path(folder)).folder, trust=True)


def open_run(folder: str | Path, trust: bool = False) -> "Run":
    """Opening imports nothing that the run names. Using its model does, and for code of one's own takes `trust`.

    A published detector, such as `facebook/detr-resnet-50`, opens as a run does.
    """
    with op_settings_restored():
        run = Run.open(run_folder(folder))
    run.trust = trust
    return run


class Run(stored.Run):
    """Its `config`, `manifest`, `metrics`, `steps` and `incidents`, and its best weights. `overrides` are as typed."""

    trust = False
    _kept: tuple[object, Predictor, Thresholds] | None = None  # with the key that it was made for

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        return cls(stored.Run.open(folder).folder)

    @property
    def config(self) -> dict[str, Any]:
        """`train` and `dataset` take one that names code only from a run that is trusted."""
        return vetted(super().config, trust=True) if self.trust else super().config

    def predict(
        self,
        images: Pictures,
        min_score: MinScore = None,
        out: str | Path | None = None,
        *,
        overrides: Sequence[str] = (),
        scale: Scale = None,
        range: tuple[float, float] | None = None,
        max_detections: int | None = None,
    ) -> Any:
        """One `Result` for one image, and a list for a list, a batch, a folder or a video.

        An image is a path, a Pillow image or an RGB array. For a model with several inputs, give a list of tuples.
        Masks are saved under `out`, or in a temporary folder. With `out`, the drawn pictures are too.
        """
        overrides = (overrides,) if isinstance(overrides, str) else tuple(overrides)
        with op_settings_restored():
            predictor, thresholds = self._prepared(overrides, min_score, scale, max_detections)
            folder = Path(out or tempfile.gettempdir(), "" if out else f"interlock-{uuid.uuid4().hex}")
            return results_for(Labeller(predictor, folder, thresholds, bool(out), range), images)

    def thresholds(self, min_score: MinScore = "best") -> dict[str, float]:
        """Each class's least score for a target such as `recall:0.95`, fitted on val."""
        with op_settings_restored():
            return self._prepared((), min_score, None, None)[1].by_class

    def evaluate(
        self, *overrides: str, out: str | Path | None = None, scale: Scale = None, export: str | Path | None = None
    ) -> Scores:
        """With `out`, the scores and a report are saved there. An `export`'s scores come under that key."""
        folder, exported = Path(out) if out else None, Path(export) if export else None
        with op_settings_restored():
            return evaluate(self, _amend(overrides, self.trust), self.trust, folder, scale, export=exported)

    def export(
        self,
        format: str,
        out: str | Path,
        *overrides: str,
        int8: bool = False,
        size: tuple[int, int] | None = None,
        scale: Scale = None,
        min_score: MinScore = None,
    ) -> dict[str, Any]:
        amend = _amend(overrides, self.trust)
        with op_settings_restored():
            inference = open_inference(self, amend, self.trust, min_score, scale)
            return export(self, inference, format, Path(out), int8, size, min_score, amend, self.trust)

    def resume(self, *overrides: str, new_data: bool = False) -> "Run":
        """This run, or the fork that the overrides call for."""
        with op_settings_restored():
            return open_run(
                resume(self, _amend(overrides, self.trust), self.trust, new_data=new_data).folder, self.trust
            )

    def keras_model(self) -> Any:
        """The network alone: from batches in `model.input_range`, at `input.size`, to logits."""
        with op_settings_restored():
            return open_inference(self, trust=self.trust).keras_model()

    def __repr__(self) -> str:
        return f"<Run {self}: {self.manifest['status']}>"

    def _repr_html_(self) -> str:
        return run_card(self)

    def _prepared(
        self, overrides: Sequence[str], min_score: MinScore, scale: Scale, max_detections: int | None
    ) -> tuple[Predictor, Thresholds]:
        """Tracing takes seconds, so they are kept until the weights change."""
        key = overrides, repr(min_score), scale, max_detections, stamp_of(str(self.checkpoints.best))
        if not self._kept or self._kept[0] != key:
            amend = _amend(overrides, self.trust)
            inference = open_inference(self, amend, self.trust, min_score, scale, max_detections)
            thresholds = thresholds_for(self, inference, min_score, amend, self.trust)
            self._kept = key, predictor_for(inference, thresholds), thresholds
        return self._kept[1:]


def _amend(overrides: Sequence[str], trust: bool) -> Amend:
    return functools.partial(Composer(trust=trust).amended, overrides=overrides) if overrides else dict
