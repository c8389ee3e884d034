"""Tables kept as one flat file per column. Writing streams and reading maps, so neither grows with the data."""

import array
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework.io.mapping import mapped

_FLUSH_AT = 1 << 16
_WORTH_MAPPING = 1 << 20  # bytes


class ColumnWriter:
    def __init__(self, folder: Path, typecodes: dict[str, str]) -> None:
        self._folder = folder
        self._buffers: dict[str, array.array[Any]] = {name: array.array(code) for name, code in typecodes.items()}
        self._written = dict.fromkeys(typecodes, 0)

    def add(self, name: str, values: Iterable[Any]) -> None:
        buffer = self._buffers[name]
        if isinstance(values, list):
            buffer.fromlist(values)  # which grows it once, and not for each value
        else:
            buffer.extend(values)
        if len(buffer) > _FLUSH_AT:
            self._flush(name)

    def add_texts(self, name: str, texts: Iterable[str]) -> None:
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        _, *ends = itertools.accumulate(map(len, encoded), initial=self.length(name))
        self.add(name, array.array("B", b"".join(encoded)))
        self.add(f"{name}_ends", ends)

    def length(self, name: str) -> int:
        return self._written[name] + len(self._buffers[name])

    def close(self) -> None:
        for name in self._buffers:
            self._flush(name)

    def _flush(self, name: str) -> None:
        with (self._folder / name).open("ab") as file:
            self._buffers[name].tofile(file)
        self._written[name] += len(self._buffers[name])
        del self._buffers[name][:]


def map_column(path: Path, typecode: str) -> np.ndarray:
    return (
        mapped(path, typecode) if path.stat().st_size > _WORTH_MAPPING else np.frombuffer(path.read_bytes(), typecode)
    )


class Texts:
    """A column of strings, stored end to end."""

    def __init__(self, characters: np.ndarray, ends: np.ndarray) -> None:
        self.characters, self.ends = characters, ends

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Texts":
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum(list(map(len, encoded)), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> str:
        start = self.ends[index - 1] if index else 0
        return self.characters[start : self.ends[index]].tobytes().decode(errors="surrogateescape")

    def __iter__(self) -> Iterator[str]:
        characters = self.characters.tobytes()
        spans = itertools.pairwise(itertools.chain([0], self.ends.data))
        return (characters[start:end].decode(errors="surrogateescape") for start, end in spans)
