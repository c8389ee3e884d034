"""NumPy's files, memory-mapped and never unpickled."""

import dataclasses
from pathlib import Path

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.io.mapping import mapped_npy
from framework.io.paths import children
from framework.sources.archives import unpacked_arrays
from framework.sources.formats.arrays.layout import Arrays
from framework.sources.formats.arrays.siblings import SiblingArrays


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Numpy(SiblingArrays):
    """`.npz` files, or folders of `.npy` files such as `x_train.npy` and `y_train.npy`."""

    pattern = "*.npy"

    def is_container(self, path: Path) -> bool:
        return path.suffix.lower() in (".npz", ".npy")

    def is_one_array(self, path: Path) -> bool:
        return path.suffix.lower() == ".npy"

    def open(self, path: Path) -> Arrays:
        folder = path.parent if self.is_one_array(path) else unpacked_arrays(path)
        files = filter(self.is_one_array, children(folder))
        return {file.stem: np.asarray(mapped_npy(file)) for file in files}
