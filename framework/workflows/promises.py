"""Short runs on the demo data that show whether our promises hold on this machine."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.errors import NumericError
from framework.core.lazy import Tensor, tf
from framework.plan.plan import Plan
from framework.runs.run import Run
from framework.workflows.replay import replay
from framework.workflows.reproduce import reproduce
from framework.workflows.resume import resume
from framework.workflows.train import train

_POISON = f"augment.poison={{_target_:framework.transforms.Apply,fn:{__name__}.poison,input_range:[0,255]}}"
_ROUNDING = 0.05  # of the first loss: loose enough for TensorFloat-32 and for 16 bits


def root_at_zero(truth: Tensor, logits: Tensor) -> Tensor:
    """A loss that is finite while its gradient is not, so that only the guard on the device can catch it."""
    return tf.reduce_sum(tf.sqrt(logits * 0), -1)


def poison(image: Tensor, key: Tensor) -> Tensor:
    return image * tf.where(tf.random.stateless_uniform([], key) < 0.1, float("nan"), 1.0)


class Promises:
    """`plan_for` takes a recipe and overrides. The runs go into `folder`."""

    def __init__(self, plan_for: Callable[..., Plan], folder: Path) -> None:
        self._plan_for, self._folder = plan_for, folder
        short = "train.steps=6", "train.batch_size=4", "data.count=20", "eval.recalibrate=2"
        self._detector = plan_for("ssd_mobilenet", *short)

    def checks(self, on_gpu: bool) -> dict[str, Callable[[], bool]]:
        anywhere = {
            "a NaN pixel is pinned on its stage": lambda: self._halts(_POISON, "stage"),
            "a NaN gradient changes no weight": lambda: self._halts(f"task.loss={__name__}.root_at_zero", "gradient"),
            "a run reproduces bit for bit": lambda: reproduce(self._whole, self._folder / "again")["identical"],
            "a stopped run resumes bit for bit": self._resumes,
            "a replay rebuilds a step's batch": lambda: bool(replay(self._whole, 3)["matches_snapshot"]),
        }
        gpu_only = {
            "launching steps ahead changes no result": lambda: self._is_the_same(self._run("lockstep", steps_ahead=0)),
            "the GPU has the batches and the first loss that the CPU has": self._agrees_with_the_cpu,
        }
        return anywhere | gpu_only if on_gpu else anywhere

    @functools.cached_property
    def _whole(self) -> Run:
        return self._run("whole")

    def _run(self, name: str, **runtime: Any) -> Run:
        changed = dataclasses.replace(self._detector.runtime, **runtime)
        return train(dataclasses.replace(self._detector, runtime=changed), self._folder / name)

    def _halts(self, fault: str, cause: str) -> bool:
        folder = self._folder / cause
        try:
            train(self._plan_for("classifier", "train.steps=20", "data.count=20", "validate=none", fault), folder)
        except NumericError as error:
            incident: Any = error.document
            latest = Run(folder).checkpoints.latest()
            return bool(incident["cause"] == cause and latest and latest.step == incident["step"] - 1)
        return False

    def _resumes(self) -> bool:
        stopped = train(self._detector, self._folder / "stopped", enough=lambda line: line["step"] == 3)
        return self._is_the_same(resume(stopped))

    def _is_the_same(self, run: Run) -> bool:
        same_weights = run.manifest["weights_digest"] == self._whole.manifest["weights_digest"]
        return same_weights and list(run.steps) == list(self._whole.steps)

    def _agrees_with_the_cpu(self) -> bool:
        """With several GPUs, batch norm would see other shares of the batch."""
        is_alone = self._whole.manifest["devices"]["replicas"] == 1
        gpu = list((self._whole if is_alone else self._run("alone", strategy="single")).steps)
        cpu = list(self._run("cpu", device="cpu", strategy="single", xla=False, precision="float32").steps)
        same_batches = [line["batch_digest"] for line in gpu] == [line["batch_digest"] for line in cpu]
        return same_batches and bool(np.isclose(gpu[0]["loss"], cpu[0]["loss"], rtol=_ROUNDING))
