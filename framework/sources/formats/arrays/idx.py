"""MNIST's idx files."""

import dataclasses
import gzip
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np

from framework.core.capabilities import Capability, declares
from framework.io.cache import cached_folder, digest, file_stamp
from framework.io.paths import children
from framework.sources.formats.arrays.layout import Arrays
from framework.sources.formats.arrays.siblings import SiblingArrays

_NAME = re.compile(r"(.+?)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Idx(SiblingArrays):
    """`train-images-idx3-ubyte` and `train-labels-idx1-ubyte`, plain or gzipped. `t10k` is the test split."""

    pattern = "*-ubyte"

    def is_one_array(self, path: Path) -> bool:
        return bool(_NAME.fullmatch(path.name))

    def open(self, path: Path) -> Arrays:
        # Downloaders leave each file both packed and unpacked. The unpacked one comes first.
        files = {match[1]: file for file in reversed(children(path.parent)) if (match := _NAME.fullmatch(file.name))}
        return {name.replace("t10k", "test"): _mapped(file) for name, file in sorted(files.items())}


def _mapped(path: Path) -> np.ndarray:
    def unpack(folder: Path) -> None:
        try:
            with gzip.open(path) as packed, (folder / "array").open("wb") as plain:
                shutil.copyfileobj(packed, plain)
        except zlib.error as error:
            raise ValueError(f"{path.name} is damaged: {error}") from None

    plain = cached_folder("unpacked", digest(*file_stamp(path)), unpack) / "array" if path.suffix == ".gz" else path
    with plain.open("rb") as file:
        start = file.read(36)
    if len(start) < 8 or start[:2] != b"\0\0" or start[2] not in _DTYPES or not 0 < 4 * start[3] <= len(start) - 4:
        raise ValueError(f"{path.name} does not start as an idx file does")
    shape = struct.unpack_from(f">{start[3]}I", start, 4)
    return np.memmap(plain, _DTYPES[start[2]], "r", 4 + 4 * len(shape), shape)
