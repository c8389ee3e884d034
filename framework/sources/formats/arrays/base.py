"""Named arrays with a row per record: what HDF5 and NumPy files have in common."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from framework.core.console import say
from framework.core.errors import DataError, RecordError, first_line, suggest
from framework.core.schema import Auto, Count, decided
from framework.sources.base import Contents, Payload, Record
from framework.sources.formats.arrays.layout import (
    Arrays,
    Part,
    block_of,
    holds_images,
    is_class_list,
    listed,
    parts_of,
)
from framework.sources.formats.arrays.shapes import (
    as_image,
    class_label,
    has_channels_first,
    image_shape,
    image_task,
    looks_like_mask,
)
from framework.sources.formats.containers import ContainerSource
from framework.sources.layout.groups import groups_of, is_group
from framework.sources.layout.guesses import choose, guess
from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import in_input_order, is_detail_name, is_label_name, mentions

_VECTORS = ("multilabel", "numbers")
_BLOCKS_KEPT = 40  # the sampler's window, and the next


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArraySource(ContainerSource):
    inputs: tuple[str, ...] | Auto = "auto"
    """The arrays of input images. `train/x` and `x_train` are both `x`."""
    target: str = "auto"
    """The array of labels, masks or target images."""
    task: Literal["classification", "segmentation", "regression", "multilabel", "numbers"] | Auto = "auto"
    """Told from the target's shape and values. The recipe sets `multilabel` and `numbers`."""
    shape: tuple[Count, ...] | Auto = "auto"
    """Of one image, for flattened rows. `auto` looks for a square."""
    channels_first: bool | Auto = "auto"
    """Whether an image is stored as channels, height, width."""
    block: Count | Auto = "auto"
    """Rows that are read, and shuffled, together. `auto` is a compressed file's chunk."""

    def open(self, path: Path) -> Arrays:
        raise NotImplementedError

    def read_block(self, array: Any, start: int) -> np.ndarray:
        return _read(array, start, start + decided(self.block))

    def for_task(self, kinds: tuple[str, ...]) -> Self:
        wanted: list[Any] = [kind for kind in kinds[:1] if kind in _VECTORS]
        return dataclasses.replace(self, task=wanted[0]) if wanted and self.task == "auto" else self

    def resolve(self) -> Self:
        arrays = self._first_arrays()
        target, inputs = self._target_among(arrays), self.inputs
        if inputs == "auto":
            images = [name for name in arrays if name != target and holds_images(arrays[name])]
            inputs = guess("data.inputs", in_input_order(images), "no other array holds images")
        for name in (*inputs, target):
            if name not in arrays:
                raise DataError(f"{self.path} has no array named {name}.", suggest(name, arrays))
        if not inputs:
            raise DataError(
                f"{self.path} has no array of images: it holds {listed(arrays)}.", "Name it in data.inputs=[NAME]"
            )
        if self.task in _VECTORS and (arrays[target].ndim > 2 or arrays[target].dtype.kind not in "buif"):
            raise DataError(
                f"{listed({target: arrays[target]})} is not a row of numbers for each image.",
                "Name another array in data.target, or choose another recipe.",
            )
        first = arrays[inputs[0]]
        shape = self._row_shape(inputs[0], first)
        channels_first, block = self.channels_first, self.block
        if block == "auto" and (block := block_of(first)) > 1:
            guess("data.block", block, "so many rows are compressed together")
        if channels_first == "auto":
            channels_first = guess("data.channels_first", has_channels_first(shape), f"an image is {list(shape)}")
        return dataclasses.replace(
            super().resolve(),
            inputs=inputs,
            target=target,
            task=self._task_of(target, arrays[target], math.prod(shape)) if self.task == "auto" else self.task,
            shape=shape,
            channels_first=channels_first,
            block=block,
        )

    def contents(self) -> Contents:
        lists = [values for name, values in self._first_file().items() if is_class_list(name, values)]
        names = tuple(str(class_label(name)) for name in lists[0][:]) if lists and not self._has_pictures else ()
        if self.task in _VECTORS and len(names) != (width := math.prod(self._first_arrays()[self.target].shape[1:])):
            names = tuple(f"{self.target}{column if width > 1 else ''}" for column in range(width))
        return Contents(decided(self.task), inputs=decided(self.inputs), classes=names, block=decided(self.block))

    def records(self) -> Iterator[Record]:
        self.ledger.use(*self.files())
        for path, split in self.files().items():
            try:
                parts = self._parts(str(path))
            except RecordError as error:
                yield Record(self.name_of(path), split, problem=str(error))
                continue
            self._note_strays(path, parts)
            for part in parts:
                name = self.name_of(path) + (f":{part.name}" if len(parts) > 1 else "")
                own_split = split_named(part.name) if len(parts) > 1 and not self.splits else None
                yield from self._rows(part, Record(name, own_split or split, (str(path),)))

    def load(self, record: Record) -> Sequence[Payload]:
        number, row = divmod(record.row, decided(self.block))
        return [self._payload(block[row]) for block in self._block(record.files[0], number)]

    def load_rows(self, first: Record, count: int) -> list[np.ndarray] | None:
        """As `load`, for so many rows from this one on, stacked. None unless they are all plain images."""
        path, block = first.files[0], decided(self.block)
        if block == 1:
            arrays, start = self._arrays_at(path, first.row)
            fields = [_read(array, start, start + count) for array in arrays]
        else:
            numbers = range(first.row // block, (first.row + count - 1) // block + 1)
            blocks = [self._block(path, number) for number in numbers]
            if len({tuple((values.shape[1:], values.dtype) for values in held) for held in blocks}) > 1:
                return None
            fields = [np.concatenate(held)[first.row % block :][:count] for held in zip(*blocks, strict=True)]
        stacks = []
        for rows in fields:
            if rows.shape[1:] == (math.prod(decided(self.shape)),):
                rows = rows.reshape(-1, *decided(self.shape))
            if len(rows) != count or rows.ndim not in (3, 4) or rows.dtype.kind not in "buif" or not rows.size:
                return None
            if rows.ndim == 3:
                stacks.append(rows[..., None])
            else:
                stacks.append(np.moveaxis(rows, 1, -1) if self.channels_first else rows)
        return stacks if self.shape else None

    @property
    def _has_pictures(self) -> bool:
        """As its targets. Other labels are read with the records."""
        return self.task in ("segmentation", "regression")

    def _labels(self, values: np.ndarray, names: tuple[str, ...]) -> dict[str, Any]:
        if self.task == "classification":
            return {"label": int(values) if isinstance(values, np.integer) else class_label(values)}
        if self.task == "numbers":
            return {"fields": {"numbers": values.ravel()}}
        if values.size != len(names) or not np.isin(values, (0, 1)).all():
            raise RecordError(f"its label {values.ravel()[:8].tolist()} is not a 0 or a 1 for each class")
        return {"tags": [names[column] for column in np.flatnonzero(values)]}

    def _payload(self, values: Any) -> Payload:
        if isinstance(values, bytes) or not self.shape:
            return values if isinstance(values, bytes) else values.tobytes()
        shape = decided(self.shape)
        if values.ndim == 1:
            sides = shape[-2:] if self.channels_first else shape[:2]
            values = as_image(
                values, shape if values.size == math.prod(shape) else image_shape(values.size, *sides), False
            )
        return as_image(values, None, bool(self.channels_first))

    def _note_strays(self, path: Path, parts: list[Part]) -> None:
        """Labels of a split that has no images."""
        present = {split_named(part.name) for part in parts}
        if present == {None}:
            return
        for name in self._opened(path):
            if is_label_name(name) and split_named(name) not in (*present, None):
                self.ledger.remark("labels_unused", f"{name} has labels, but no array has their images", path.name)

    def _rows(self, part: Part, whole: Record) -> Iterator[Record]:
        wanted = (*decided(self.inputs), self.target)
        if missing := [name for name in wanted if name not in part.arrays]:
            if whole.split == "test" and missing == [self.target]:
                say(f"data: {whole.name} has no {self.target}, so it is not used.")
            else:
                yield dataclasses.replace(whole, problem=f"it has no {missing[0]}, only {listed(part.arrays)}")
            return
        for name in sorted(filter(_may_qualify_labels, part.arrays.keys() - set(wanted))):
            self.ledger.remark("label_detail_unread", f"the array {name} is not read", whole.name)
        lengths = {name: len(part.arrays[name]) for name in wanted}
        groups = self._group_arrays(part, wanted)
        rows, names = min(lengths.values()), self.contents().classes if self.task == "multilabel" else ()
        for start in range(0, rows, 4096):
            stop = min(start + 4096, rows)
            labels = None if self._has_pictures else _read(part.arrays[self.target], start, stop)
            values = {name: _read(array, start, stop) for name, array in groups.items()}
            for row in range(start, stop):
                try:
                    known = {} if labels is None else self._labels(labels[row - start], names)
                except RecordError as error:
                    known = {"problem": str(error)}
                if values:
                    known["related"] = groups_of((name, column[row - start]) for name, column in values.items())
                yield Record(f"{whole.name}#{row}", whole.split, whole.files, part.first_row + row, **known)
        if rows < max(lengths.values()):
            counts = " but ".join(f"{name} has {length:,} rows" for name, length in lengths.items())
            yield dataclasses.replace(whole, name=f"{whole.name}#{rows}", problem=f"{counts}, so they may not line up")

    def _group_arrays(self, part: Part, wanted: tuple[str, ...]) -> Arrays:
        rows = len(part.arrays[self.target])
        named = (name for name in part.arrays if name not in wanted and is_group(name, self.group_by))
        return {name: part.arrays[name] for name in named if part.arrays[name].shape in ((rows,), (rows, 1))}

    @functools.cached_property
    def _reading(self) -> list[threading.Lock]:
        return [threading.Lock() for _ in range(256)]

    @functools.cached_property
    def _parts(self) -> Callable[[str], list[Part]]:
        @functools.lru_cache(128)
        def parts(path: str) -> list[Part]:
            numbered, row, block = [], 0, decided(self.block)
            for part in parts_of(self._opened(Path(path))):
                numbered.append(dataclasses.replace(part, first_row=row))
                row += math.ceil(max(map(len, part.arrays.values())) / block) * block
            if not numbered:
                raise RecordError("it holds no arrays")
            return numbered

        return parts

    @functools.cached_property
    def _blocks(self) -> Callable[[str, int], list[np.ndarray]]:
        @functools.lru_cache(_BLOCKS_KEPT)
        def blocks(path: str, number: int) -> list[np.ndarray]:
            arrays, start = self._arrays_at(path, number * decided(self.block))
            return [self.read_block(array, start) for array in arrays]

        return blocks

    def _block(self, path: str, number: int) -> list[np.ndarray]:
        with self._reading[number % len(self._reading)]:  # or each thread would decompress the same chunk
            return self._blocks(path, number)

    def _arrays_at(self, path: str, row: int) -> tuple[list[Any], int]:
        """Those that hold a record's images, and its place in them."""
        names = (*decided(self.inputs), *([self.target] if self._has_pictures else []))
        part = [part for part in self._parts(path) if part.first_row <= row][-1]
        return [part.arrays[name] for name in names], row - part.first_row

    def _opened(self, path: Path) -> Arrays:
        try:
            return self.open(path)
        except (OSError, ValueError, KeyError, RuntimeError, EOFError) as error:
            raise RecordError(f"it cannot be opened: {first_line(error)}") from None

    def _first_file(self) -> Arrays:
        """A damaged file among intact ones is left for the scan to name."""
        failures = []
        for path in self.first_files():
            try:
                return self._opened(path)
            except RecordError as error:
                failures.append(self.unreadable(path, str(error)))
        raise failures[0]

    def _first_arrays(self) -> Arrays:
        parts = parts_of(self._first_file())
        if not parts:
            raise self.not_found("arrays with a row per record")
        return max(parts, key=lambda part: (split_named(part.name) == "train", len(part.arrays))).arrays

    def _target_among(self, arrays: Arrays) -> str:
        if self.target != "auto":
            return self.target
        what = "which array holds the labels or targets"
        free = [name for name in arrays if self.inputs == "auto" or name not in self.inputs]
        if named := list(filter(is_label_name, free)):
            return choose("data.target", named, what, "it is named as labels are")
        plain = [name for name in free if not holds_images(arrays[name])]
        plain = [name for name in plain if not is_group(name, self.group_by)] or plain
        return choose("data.target", free if len(free) == 1 else plain, what, "no other array can be", list(arrays))

    def _row_shape(self, name: str, array: Any) -> tuple[int, ...]:
        if self.shape != "auto":
            return self.shape
        if array.ndim != 2:
            return tuple(array.shape[1:])
        shape = image_shape(array.shape[1])
        if shape is None:
            raise DataError(
                f"the rows of {name} hold {array.shape[1]:,} values, which make no square image.",
                "Set data.shape=[HEIGHT,WIDTH,CHANNELS]",
            )
        return guess("data.shape", shape, f"the rows of {name} make that square")

    def _task_of(self, name: str, target: Any, input_values: int) -> Any:
        try:
            samples = list(_read(target, 0, 16))
            if (
                math.prod(target.shape[1:]) < 16
                or max(target.shape[1:]) == math.prod(target.shape[1:]) < input_values // 3
            ):
                for sample in samples[:1]:
                    class_label(sample)
                return guess("data.task", "classification", f"{name} holds a label for each image")
        except RecordError as error:
            raise DataError(
                f"{name} holds no classes, masks or images: in the first row, {error}.",
                "Name another array in data.target",
            ) from None
        return image_task(looks_like_mask(samples), name)


def _may_qualify_labels(name: str) -> bool:
    return is_label_name(name) or is_detail_name(name) or mentions(name, ["weight"])


def _read(array: Any, start: int, stop: int) -> np.ndarray:
    try:
        return np.asarray(array[start:stop])
    except OSError as error:
        raise RecordError(f"rows {start} to {stop - 1} cannot be read: {first_line(error)}") from None
