"""Interlock for notebooks and scripts. Failures raise `InterlockError`, with the message that a command would print."""

import functools
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.config.composer import Composer
from framework.core.errors import ConfigError, InterlockError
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
from framework.workflows.prediction.inputs import Picture
from framework.workflows.prediction.labeller import Labeller, MinScore
from framework.workflows.prediction.predict import labelled, open_inference
from framework.workflows.resume import resume

__all__ = ["InterlockError", "Run", "compose", "dataset", "open_run", "train"]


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
    """Opening imports nothing that the run names. Using its model does, and for code of one's own takes `trust`."""
    run = Run.open(folder)
    run.trust = trust
    return run


class Run(stored.Run):
    """Its `config`, `manifest`, `metrics`, `steps` and `incidents`, and its best weights. `overrides` are as typed."""

    trust = False
    _kept: tuple[object, Predictor] | None = None  # with the key that it was made for

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        return cls(stored.Run.open(folder).folder)

    @property
    def config(self) -> dict[str, Any]:
        """`train` and `dataset` take one that names code only from a run that is trusted."""
        return vetted(super().config, trust=True) if self.trust else super().config

    def predict(
        self,
        images: Sequence[Picture | Sequence[Picture]],
        min_score: MinScore = None,
        out: str | Path | None = None,
        *,
        scale: Scale = None,
        range: tuple[float, float] | None = None,
        max_detections: int | None = None,
    ) -> list[dict[str, Any]]:
        """The entries of `predict --json`, for paths or RGB arrays; for several inputs, a tuple of them each.

        Masks are saved under `out`, or in a temporary folder. With `out`, the drawn pictures are too.
        """
        if isinstance(images, str | Path) or (isinstance(images, np.ndarray) and images.ndim < 4):
            raise ConfigError("predict takes a list of images.", "For one, write predict([image])")
        with op_settings_restored():
            predictor = self._predictor(min_score, scale, max_detections)
            folder = Path(out or tempfile.gettempdir(), "" if out else f"interlock-{uuid.uuid4().hex}")
            return labelled(Labeller(predictor, folder, min_score, bool(out), range), images)

    def evaluate(self, *overrides: str, out: str | Path | None = None, scale: Scale = None) -> Scores:
        """With `out`, the scores and a report are saved there."""
        with op_settings_restored():
            return evaluate(self, _amend(overrides, self.trust), self.trust, Path(out) if out else None, scale)

    def export(
        self,
        format: str,
        out: str | Path,
        *overrides: str,
        int8: bool = False,
        size: tuple[int, int] | None = None,
        scale: Scale = None,
    ) -> dict[str, Any]:
        with op_settings_restored():
            inference = open_inference(self, _amend(overrides, self.trust), self.trust, scale=scale)
            return export(self, inference, format, Path(out), int8, size)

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

    def _predictor(self, min_score: MinScore, scale: Scale, max_detections: int | None) -> Predictor:
        """Tracing takes seconds, so it is kept until the weights change."""
        key = min_score, scale, max_detections, stamp_of(str(self.checkpoints.best))
        if not self._kept or self._kept[0] != key:
            self._kept = key, Predictor(open_inference(self, dict, self.trust, min_score, scale, max_detections))
        return self._kept[1]


def _amend(overrides: Sequence[str], trust: bool) -> Amend:
    return functools.partial(Composer(trust=trust).amended, overrides=overrides) if overrides else dict
