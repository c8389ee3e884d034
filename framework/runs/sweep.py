"""The output folder of a sweep: `sweep.json`, which holds every job's config, and a run for each job."""

import dataclasses
from pathlib import Path
from typing import Any, TypedDict

from framework.core.errors import ConfigError
from framework.core.schema import Config
from framework.core.storage import read_json, write_json
from framework.runs.migration import migrate
from framework.runs.run import FORMAT, Run


@dataclasses.dataclass(frozen=True)
class Job:
    folder: str  # under the sweep's
    settings: dict[str, str]  # its overrides
    config: Config


class Search(TypedDict):
    search: dict[str, Any]  # that section of the config
    config: Config  # the rest of it
    settings: dict[str, str]  # the overrides that all trials share


@dataclasses.dataclass
class Sweep:
    folder: Path
    jobs: list[Job]
    flags: list[str] = dataclasses.field(default_factory=list)  # such as --config-dir, to run a job by hand
    search: Search | None = None

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / "sweep.json").is_file()

    @classmethod
    def open(cls, folder: Path) -> "Sweep":
        try:
            saved = read_json(folder / "sweep.json")
            if saved["format"] != FORMAT:
                raise ConfigError(
                    f"{folder} is in format {saved['format']}, and this Interlock reads format {FORMAT}.",
                    "Upgrade Interlock to open it.",
                )
            jobs = [Job(job["folder"], job["settings"], migrate(job["config"])) for job in saved["jobs"]]
            search = saved["search"] and saved["search"] | {"config": migrate(saved["search"]["config"])}
            return cls(folder, jobs, saved["flags"], search)
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"{folder / 'sweep.json'} is damaged.", "Restore it from a copy of the sweep.") from None

    def save(self) -> None:
        jobs = list(map(dataclasses.asdict, self.jobs))
        write_json(
            self.folder / "sweep.json", {"format": FORMAT, "flags": self.flags, "search": self.search, "jobs": jobs}
        )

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
