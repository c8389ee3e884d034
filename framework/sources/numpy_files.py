"""NumPy's files, memory-mapped and never unpickled."""

import dataclasses
from pathlib import Path

import numpy as np

from framework.core.paths import children
from framework.sources.archives import unpacked_arrays
from framework.sources.array_layout import Arrays
from framework.sources.arrays import ArraySource


@dataclasses.dataclass(frozen=True, kw_only=True)
class Numpy(ArraySource):
    """`.npz` files, or folders of `.npy` files such as `x_train.npy` and `y_train.npy`."""

    def is_container(self, path: Path) -> bool:
        return path.suffix.lower() in (".npz", ".npy")

    def files(self) -> dict[Path, str]:
        """The `.npy` files of one folder belong together, and the first stands for them all."""
        files = super().files()
        firsts = {path.parent: path for path in reversed(files) if path.suffix.lower() == ".npy"}
        kept = {
            path: split for path, split in files.items() if path.suffix.lower() != ".npy" or firsts[path.parent] == path
        }
        return kept if len(kept) > 1 else dict.fromkeys(kept, "train")

    def name_of(self, path: Path) -> str:
        return super().name_of(path) if path.suffix.lower() == ".npz" else super().name_of(path.with_name("*.npy"))

    def watched(self) -> list[Path]:
        return [self.folder] if self.path.suffix.lower() == ".npy" else [self.path]

    def open(self, path: Path) -> Arrays:
        folder = path.parent if path.suffix.lower() == ".npy" else unpacked_arrays(path)
        return {
            file.stem: np.load(file, "r", allow_pickle=False)
            for file in children(folder)
            if file.suffix.lower() == ".npy"
        }
