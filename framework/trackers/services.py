"""MLflow, and Weights & Biases."""

import dataclasses
import posixpath
import re
import time
from pathlib import Path

from framework.io.cache import digest
from framework.io.storage import plain
from framework.runs.run import Run
from framework.runs.saved_config import flatten
from framework.trackers.base import Point, TrackedRun, Tracker

_MLFLOW_STATUS = {"finished": "FINISHED", "interrupted": "KILLED"}
_LONGEST_KEY = 250


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mlflow(Tracker):
    """To `MLFLOW_TRACKING_URI`, or else to MLflow's own default, a file in the working folder."""

    package = "mlflow"

    def open(self, run: Run, known_as: str | None) -> TrackedRun:
        return _MlflowRun(self.project, run, known_as)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wandb(Tracker):
    """As `wandb login` and `WANDB_MODE` say."""

    package = "wandb"

    def open(self, run: Run, known_as: str | None) -> TrackedRun:
        return _WandbRun(self.project, run, known_as)


class _MlflowRun:
    def __init__(self, project: str, run: Run, known_as: str | None) -> None:
        import mlflow

        self._client, self._run = mlflow.MlflowClient(), run
        self.id = known_as or self._created(project)
        self._client.update_run(self.id, "RUNNING")

    def log(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(mlflow_key(name), value, now, step) for step, numbers in points for name, value in numbers.items()
        ]
        self._client.log_batch(self.id, metrics)

    def close(self, scores: dict[str, float]) -> None:
        try:
            self.log([(self._run.metrics.get("step", 0), scores)])
            for path in _documents(self._run):
                self._client.log_artifact(self.id, str(path))
        finally:
            self._client.set_terminated(self.id, _MLFLOW_STATUS.get(self._run.manifest["status"], "FAILED"))

    def _created(self, project: str) -> str:
        from mlflow.entities import Param

        experiment = self._client.get_experiment_by_name(project)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(project)
        run_id = str(self._client.create_run(experiment_id, run_name=self._run.folder.resolve().name).info.run_id)
        params = [Param(mlflow_key(key), str(value)) for key, value in flatten(self._run.config).items()]
        try:
            self._client.log_batch(run_id, params=params)
        except Exception:
            self._client.set_terminated(run_id, "FAILED")
            raise
        return run_id


def mlflow_key(name: str) -> str:
    """Keys hold the user's class and set names. One that MLflow would refuse gets a digest, which keeps it apart."""
    is_plain_path = posixpath.normpath(name) == name and not name.startswith((".", "/"))
    if re.fullmatch(r"[\w.\- :/]+", name) and is_plain_path and len(name) <= _LONGEST_KEY:
        return name
    readable = re.sub(r"[^\w.\- ]", "_", name).lstrip(".")
    return f"{readable[: _LONGEST_KEY - 9]}_{digest(name)[:8]}"


class _WandbRun:
    def __init__(self, project: str, run: Run, known_as: str | None) -> None:
        import wandb

        self._run, settings = run, wandb.Settings(console="off", quiet=True)
        self._tracked = wandb.init(
            project=project,
            name=run.folder.resolve().name,
            id=known_as,
            resume="allow",
            reinit="create_new",
            config=plain(run.config),
            dir=run.folder,
            settings=settings,
        )
        self.id = str(self._tracked.id)
        self._tracked.define_metric("*", step_metric="step")  # its own counter refuses a score for an earlier step

    def log(self, points: list[Point]) -> None:
        for step, numbers in points:
            self._tracked.log({"step": step, **numbers})

    def close(self, scores: dict[str, float]) -> None:
        import wandb

        self._tracked.summary.update(scores)
        for path in _documents(self._run):
            if path.suffix == ".html":
                self._tracked.log({"report": wandb.Html(path.read_text(encoding="utf-8"), inject=False)})
        self._tracked.finish(exit_code=int(self._run.manifest["status"] == "halted"))


def _documents(run: Run) -> list[Path]:
    return [path for name in ("config.yaml", "metrics.json", "report.html") if (path := run.folder / name).exists()]
