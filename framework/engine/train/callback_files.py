"""The files that Keras's callbacks write outside the run. They bypass our writer, but must obey its rule."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.core.lazy import keras
from framework.io.outputs import claim, note_written


class CallbackFiles:
    def __init__(self, callbacks: Mapping[str, Any], run_folder: Path) -> None:
        self._run_folder = run_folder.resolve()
        self._patterns: dict[str, str] = {}  # by the setting that names the file
        for name, callback in callbacks.items():
            if isinstance(callback, keras.callbacks.CSVLogger) and not callback.append:
                self._patterns[f"callbacks.{name}.filename"] = glob.escape(str(callback.filename))
            elif isinstance(callback, keras.callbacks.ModelCheckpoint):
                pattern = re.sub(r"\{.*?\}", "[-0-9n ]*", glob.escape(str(callback.filepath)))  # as in {epoch:02d}
                self._patterns[f"callbacks.{name}.filepath"] = pattern
        self._known = self._versions()

    def claim(self) -> None:
        for setting, pattern in self._patterns.items():
            claim(self._files(pattern), f"Give {setting} another name, or begin it with {{run}}/")

    def note_changes(self) -> None:
        """So that the next run may replace what this one wrote."""
        versions = self._versions()
        for path, _ in versions - self._known:
            note_written(path, path)
        self._known = versions

    def _versions(self) -> set[tuple[Path, tuple[int, int]]]:
        found = {path: path.stat() for pattern in self._patterns.values() for path in self._files(pattern)}
        return {(path, (status.st_mtime_ns, status.st_size)) for path, status in found.items()}

    def _files(self, pattern: str) -> list[Path]:
        paths = map(Path, glob.glob(pattern))  # noqa: PTH207 (the pattern may be absolute)
        return [path for path in paths if path.is_file() and not path.resolve().is_relative_to(self._run_folder)]
