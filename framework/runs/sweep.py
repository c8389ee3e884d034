"""The output folder of a sweep: `sweep.json`, which holds every job's config, and a run for each job."""

import dataclasses
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypedDict

from framework.core.errors import ConfigError
from framework.core.moved_settings import MOVED_SETTINGS
from framework.core.schema import Config
from framework.io.outputs import SWEEP_FILES, claim
from framework.io.storage import read_json, write_json
from framework.runs.documents import Parent
from framework.runs.migration import migrate, move_settings
from framework.runs.references import decoded, encoded
from framework.runs.run import FORMAT, Run
from framework.runs.trust import ADVICE, Setting, marked, vetted_for_training

DONE = ("finished", "halted", "pruned")  # statuses of a job
_SUBMITIT = ".submitit"  # that launcher's scripts and logs


def _opened(stored: Config) -> Config:
    return marked(migrate(stored))


def _renamed(settings: dict[str, str]) -> dict[str, str]:
    return {MOVED_SETTINGS.get(key, key): value for key, value in settings.items()}


@dataclasses.dataclass(frozen=True)
class Job:
    folder: str  # under the sweep's
    settings: dict[str, str]  # its overrides
    config: Config


class Search(TypedDict):
    search: dict[str, Any]  # that section of the config
    config: Config  # the rest of it
    settings: dict[str, str]  # the overrides that all trials share


def _opened_search(saved: Search) -> Search:
    move_settings(saved["search"]["ranges"])
    return {"search": saved["search"], "config": _opened(saved["config"]), "settings": _renamed(saved["settings"])}


@dataclasses.dataclass(frozen=True)
class Look:
    """A moment at which an ablation may give its verdict on a stage."""

    seeds: int
    share: float  # of the error rate
    added: bool = False  # after the ablation was planned


@dataclasses.dataclass
class Ablation:
    config: Config  # with all the stages, and the first seed
    settings: dict[str, str]  # the overrides that all jobs share
    stages: list[str]
    untested: dict[str, str]  # the other stages, and why
    looks: list[Look]
    margin: float | None = None  # within which an effect is negligible; None for the usual one

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Ablation":
        looks = [Look(**look) for look in saved["looks"]]
        config = _opened(saved["config"])
        return cls(config, _renamed(saved["settings"]), saved["stages"], saved["untested"], looks, saved.get("margin"))


@dataclasses.dataclass(frozen=True)
class Tuning:
    config: Config  # with the starting policy
    settings: dict[str, str]  # its overrides
    budget: int  # whole trainings
    data_fingerprint: str

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Tuning":
        return cls(_opened(saved["config"]), _renamed(saved["settings"]), saved["budget"], saved["data_fingerprint"])


@dataclasses.dataclass
class Sweep:
    folder: Path
    jobs: list[Job]
    flags: list[str] = dataclasses.field(default_factory=list)  # such as --config-dir, to run a job by hand
    search: Search | None = None
    ablation: Ablation | None = None
    origin: Parent | None = None  # the run and step from which every job starts
    tuning: Tuning | None = None
    trust: bool = False  # whether its configs may run their code. Never saved

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / "sweep.json").is_file()

    @classmethod
    def open(cls, folder: Path) -> "Sweep":
        try:
            saved = decoded(read_json(folder / "sweep.json"))
            if saved["format"] != FORMAT:
                raise ConfigError(
                    f"{folder} is in format {saved['format']}, and this Interlock reads format {FORMAT}.",
                    "Upgrade Interlock to open it.",
                )
            jobs = [Job(job["folder"], _renamed(job["settings"]), _opened(job["config"])) for job in saved["jobs"]]
            search = _opened_search(saved["search"]) if saved["search"] else None
            ablation = Ablation.of(saved["ablation"]) if saved.get("ablation") else None
            tuning = Tuning.of(saved["tuning"]) if saved.get("tuning") else None
            return cls(folder, jobs, saved["flags"], search, ablation, saved.get("origin"), tuning)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ConfigError(f"{folder / 'sweep.json'} is damaged.", "Restore it from a copy of the sweep.") from None

    def claim(self) -> None:
        """Refuse a folder in which this new sweep would replace anything, or share a job's folder with other files."""
        if self.is_at(self.folder) or Run(self.folder).exists:
            Run(self.folder).refuse_if_taken()
        names = [*SWEEP_FILES, _SUBMITIT, *(job.folder for job in self.jobs)]
        if not self.jobs:  # they are numbered as they come
            names += [path.name for path in self.folder.glob("[0-9]*") if path.name.isdecimal()]
        paths = [self.folder / name for name in names]
        claim([*paths, self.preset] if self.ablation or self.tuning else paths, "Choose another folder for the sweep.")

    @property
    def preset(self) -> Path:
        """Where an ablation or a tuning writes its stages."""
        return self.folder / "conf" / "augment" / ("tuned.yaml" if self.tuning else "ablated.yaml")

    @property
    def logs(self) -> Path:
        """The folder of all that the jobs print."""
        return self.folder / "job-logs"

    @property
    def base_config(self) -> Config | None:
        """Where jobs are made as the sweep goes, what they are made from."""
        if planned := self.ablation or self.tuning:
            return planned.config
        return self.search["config"] if self.search else None

    def save(self) -> None:
        parts = {name: value for name, value in dataclasses.asdict(self).items() if name not in ("folder", "trust")}
        write_json(self.folder / "sweep.json", encoded({"format": FORMAT, **parts}))

    def vet(self, trust: bool, typed: Collection[Setting] = ()) -> None:
        """Check all that is yet to run, before any of it is. Each job's own process checks its part once more.

        What the user has `typed` just now needs no trust.
        """
        self.trust = trust
        for job in self.jobs:
            if not trust and not self.run_of(job).folder.resolve().is_relative_to(self.folder.resolve()):
                raise ConfigError(f"{self.folder} has a job that writes outside it, in {job.folder}.", ADVICE)
        for config in self._configs_to_run():
            vetted_for_training(config, trust, typed)

    def _configs_to_run(self) -> Iterator[Config]:
        for job in self.jobs:
            if self.status_of(job) not in DONE:
                yield self.config_of(job)
        if self.base_config:
            yield self.base_config
        if not self.trunk_is_ready:
            yield self.trunk.config

    def config_of(self, job: Job) -> Config:
        """A job that has begun goes on with its run's config, which may have been amended."""
        run = self.run_of(job)
        return run.config if run.exists else job.config

    @property
    def trunk_is_ready(self) -> bool:
        return not self.origin or self.trunk.checkpoints.of_step(self.origin["step"]).exists()

    @property
    def trunk(self) -> Run:
        """The sweep's own copy of the run that its jobs start from."""
        assert self.origin
        return Run(self.folder / "from" / str(int(self.origin["step"])))

    def command_for(self, settings: dict[str, str]) -> str:
        """What trains these overrides by hand."""
        overrides = []
        for key, value in settings.items():
            text = f"+recipe={value}" if key == "recipe" else f"{key}={value}"
            overrides.append(text.removesuffix("=") if key.startswith("~") else text)
        return shlex.join(["train", *(["-m"] if self.origin else []), *self.flags, *overrides])

    @property
    def resume_command(self) -> str:
        return Run(self.folder).command("resume")

    def run_of(self, job: Job) -> Run:
        return Run(self.folder / job.folder)

    def status_of(self, job: Job) -> str:
        """A run's status, or `pruned`, `refused`, `failed` or `waiting`."""
        run = self.run_of(job)
        status = run.manifest["status"] if run.exists else "waiting"
        ending = run.folder / "ending.json"
        return str(read_json(ending)["status"] if ending.exists() and status not in ("finished", "halted") else status)

    def note_ending(self, job: Job, status: str | None) -> None:
        """For what the job's own manifest cannot say. None clears it."""
        path = self.run_of(job).folder / "ending.json"
        if status:
            write_json(path, {"status": status})
        else:
            path.unlink(missing_ok=True)
