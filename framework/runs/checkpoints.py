"""Checkpoints: named arrays and a JSON note in one `.npz` file, whose checksums expose any damage."""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import xxhash

from framework.core.console import warn
from framework.core.errors import ConfigError, first_line
from framework.io.storage import to_json, write_arrays
from framework.runs.documents import Notes

KEPT = 2


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, np.ndarray]
    notes: Notes

    @property
    def step(self) -> int:
        return int(self.notes["step"])

    @property
    def weights_digest(self) -> str:
        hasher = xxhash.xxh3_128()
        for name, values in self.arrays.items():
            if name.startswith("model/"):
                hasher.update(values.tobytes())
        return hasher.hexdigest()

    def save(self, path: Path) -> None:
        for name, values in self.arrays.items():
            if not np.isfinite(values).all():
                raise FloatingPointError(f"{name} is not finite, so the guard on the update has failed")
        write_arrays(path, {**self.arrays, "notes": np.frombuffer(to_json(self.notes).encode(), np.uint8)})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive.files}
                if archive.zip.testzip():
                    raise ValueError("a checksum differs")
            notes = json.loads(arrays.pop("notes").tobytes())
        except (
            OSError,
            ValueError,
            KeyError,
            EOFError,
            TypeError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ConfigError(
                f"the checkpoint {path} is damaged or missing: {first_line(error)}.", "Restore it from a copy."
            ) from None
        return cls(arrays, notes)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.npz"  # the weights that scored best, ready for inference
        self.origin = folder / "origin.npz"  # where a fork, or a run from pretrained weights, started

    def of_step(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}.npz"

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.of_step(checkpoint.step))
        for path in [path for path in self._steps() if int(path.stem[5:]) <= checkpoint.step][:-KEPT]:
            path.unlink()

    def latest(self, until: int | None = None) -> Checkpoint | None:
        steps = [path for path in self._steps() if until is None or int(path.stem[5:]) <= until]
        for path in reversed([*([self.origin] if self.origin.exists() else []), *steps]):
            try:
                return Checkpoint.load(path)
            except ConfigError:
                if path == self.origin:
                    raise
                warn(f"{path} is damaged; falling back to the checkpoint before it.")
        return None

    def _steps(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.npz"))
