"""Labels of the whole image, with a value for each name in `class_names`."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from PIL import Image

from framework.core.errors import DataError, join_truncated
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.fields.base import Field, Loader, Rule, rows_of
from framework.fields.painting import colour_of, write_tags
from framework.index.dataset import DatasetIndex

_NO_DATA = (-999.0, -9999.0, -99999.0, -32768.0, 999.0, 9999.0, 99999.0)


@dataclasses.dataclass(frozen=True)
class _Vector(Field):
    def renumber(self, example: Example, order: list[int]) -> Example:
        return example.replace(**{self.name: tf.gather(example.labels[self.name], order)})


@dataclasses.dataclass(frozen=True)
class _Shares(_Vector):
    """Values from 0 to 1, so that mixed examples can share a class."""

    mixings = ("blend", "tile")

    def class_counts(self, example: Example) -> Tensor:
        return example.labels[self.name]

    def rules(self, example: Example) -> Iterator[Rule]:
        yield from super().rules(example)
        shares = tf.convert_to_tensor(example.labels[self.name])
        yield Rule(self.name, shares, (shares < -1e-4) | (shares > 1 + 1e-4), "but a class's share is from 0 to 1")

    def draw(self, example: Example, picture: Image.Image, scale: float) -> None:
        shares, names = np.asarray(example.labels[self.name], float), example.class_names
        tags = [
            (names[number] + (f" {shares[number]:.2f}" if shares[number] != 1 else ""), colour_of(number, names))
            for number in self._shown(shares[: len(names)])
            if shares[number]
        ]
        write_tags(picture, tags)

    def _shown(self, shares: np.ndarray) -> np.ndarray:
        return np.argsort(-shares, kind="stable")


@dataclasses.dataclass(frozen=True)
class ClassLabel(_Shares):
    """`label` is [classes] float32: one-hot, or all zeros for a record that is not taught."""

    name = "label"

    def loader(self, index: DatasetIndex) -> Loader:
        labels, classes = tf.constant(index.labels), len(index.classes.names)
        return lambda example, record, _: example.replace(label=tf.one_hot(tf.gather(labels, record), classes))

    def _shown(self, shares: np.ndarray) -> np.ndarray:
        return super()._shown(shares)[:1]


@dataclasses.dataclass(frozen=True)
class Tags(_Shares):
    """`tags` is [classes] float32: 1 for each class that the image shows."""

    name = "tags"

    def loader(self, index: DatasetIndex) -> Loader:
        tags, classes = tf.constant(index.tag_classes, tf.int32), len(index.classes.names)
        rows = rows_of(np.searchsorted(index.tag_records, np.arange(len(index) + 1)))
        return lambda example, record, _: example.replace(
            tags=tf.minimum(tf.reduce_sum(tf.one_hot(tags[rows(record)], classes), 0), 1.0)
        )


@dataclasses.dataclass(frozen=True)
class Numbers(_Vector):
    """`numbers` is [names] float32, in the labels' own units."""

    limits: tuple[float, ...] = ()  # per number, the greatest magnitude that a stage may give it

    name = "numbers"
    mixings = ("blend",)

    @classmethod
    def table(cls, index: DatasetIndex) -> np.ndarray:
        """[records, names], in the order of the model's outputs. NaN for a record with another count of numbers."""
        if index.set_records:  # whose columns may stand in different orders
            return np.concatenate([cls.table(part) for part in index.sets.values()])
        values, starts = index.stored(cls.name)
        names = index.classes.names
        columns = [index.classes.name_of(column) for column in index.contents.classes] or list(names)
        if merged := [name for name in names if columns.count(name) > 1]:
            raise DataError(f"several columns of numbers are named {merged[0]}.", "Give each its own in data.rename.")
        if missing := [name for name in names if name not in columns]:
            raise DataError(
                f"data.classes names {join_truncated(missing)}, but the data's numbers are {join_truncated(columns)}.",
                "Name the columns as the run did, or remove data.classes.",
            )
        table, complete = np.full((len(index), len(columns)), np.nan), np.diff(starts) == len(columns)
        table[complete] = values[starts[:-1][complete, None] + np.arange(len(columns))]
        table[np.abs(table) > np.finfo(np.float32).max] = np.nan
        return table[:, [columns.index(name) for name in names]]

    def loader(self, index: DatasetIndex) -> Loader:
        table = tf.constant(self.table(index), tf.float32)
        return lambda example, record, _: example.replace(numbers=tf.gather(table, record))

    def audit(self, index: DatasetIndex) -> Iterator[tuple[int, str]]:
        for name, column in zip(index.classes.names, self.table(index).T, strict=True):
            finite, marked = np.isfinite(column), np.isin(column, _NO_DATA)
            for record in np.flatnonzero(~finite & index.readable).tolist():
                yield record, f"its {name} is missing, or is not a finite number"
            usual = column[finite & ~marked]
            if len(usual) < 5:
                continue
            low, high = usual.min(), usual.max()
            is_far = np.maximum(low - column, column - high) > 3 * (high - low)
            for record in np.flatnonzero(marked & is_far).tolist():
                reason = f"which looks like a mark for no data: the others are from {low:g} to {high:g}"
                yield record, f"its {name} is {column[record]:g}, {reason}"

    def distributions(self, index: DatasetIndex) -> dict[str, np.ndarray]:
        columns = zip(index.classes.names, self.table(index)[index.kept].T, strict=True)
        return {name: column[np.isfinite(column)] for name, column in columns}

    def rules(self, example: Example) -> Iterator[Rule]:
        yield from super().rules(example)
        if self.limits:
            yield Rule(self.name, example.numbers, tf.abs(example.numbers) > self.limits, "far beyond any in the data")

    def draw(self, example: Example, picture: Image.Image, scale: float) -> None:
        pairs = enumerate(zip(example.class_names, np.asarray(example.numbers).tolist(), strict=False))
        write_tags(picture, [(f"{name} {value:.5g}", colour_of(n, example.class_names)) for n, (name, value) in pairs])
