"""Labels with a row for each object, and so with any number of rows."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.fields.base import Field, Mix, Mixing, Rule

Columns = dict[str, tuple[tuple[int, ...], str]]


@dataclasses.dataclass(frozen=True)
class Instances(Field):
    """Subclass this with `columns`, `loader` and `warp`. Rows are mixed, counted and packed for you."""

    mixings: ClassVar[tuple[Mixing, ...]] = ("blend", "tile")
    spatial = True
    counts_key: ClassVar[str] = "object_counts"  # in `.npz` files

    @property
    def columns(self) -> Columns:
        """Each label's shape for one object, and its dtype."""
        raise NotImplementedError

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def keep(self, example: Example, wanted: Tensor) -> Example:
        rows = tf.where(wanted)[:, 0]
        return example.replace(**{key: tf.gather(values, rows) for key, values in self.own(example).items()})

    def mix(self, example: Example, mix: Mix) -> Example:
        return example.replace(**{key: tf.concat([part.labels[key] for part in mix.parts], 0) for key in self.keys})

    def rules(self, example: Example) -> Iterator[Rule]:
        first, *others = self.keys
        for key in others:
            lengths = tf.stack([tf.shape(example.labels[name])[0] for name in (first, key)])
            yield Rule(f"the number of {first} and of {key}", lengths, lengths[0] != lengths[1], "but must be equal")
        yield from super().rules(example)

    def blank(self, example: Example) -> Example:
        return example.replace(**{key: values[:0] for key, values in self.own(example).items()})

    def pack(self, example: Example) -> dict[str, Tensor]:
        """Serialised, so there is no limit on the number of objects."""
        flat = [
            tf.reshape(tf.cast(example.labels[key], tf.float32), [-1, width])
            for key, width in zip(self.keys, self._widths, strict=True)
        ]
        return {self.name: tf.io.serialize_tensor(tf.concat(flat, 1))}

    def unpack(self, batch: Mapping[str, Tensor], slot: int) -> dict[str, np.ndarray]:
        rows = self._parsed(np.asarray(batch[self.name])[slot])
        return {key: values.numpy() for key, values in self._split(rows).items()}

    def batched(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Ragged."""
        rows = list(map(self._parsed, tf.unstack(batch[self.name])))
        lengths = [tf.shape(own, tf.int64)[0] for own in rows]
        return {
            key: tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
            for key, values in self._split(tf.concat(rows, 0)).items()
        }

    def arrays(self, batch: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        """Padded to the longest list with -1."""
        ragged = self.batched(batch)
        counts = next(iter(ragged.values())).row_lengths().numpy()
        return {key: values.to_tensor(-1).numpy() for key, values in ragged.items()} | {self.counts_key: counts}

    @property
    def _widths(self) -> list[int]:
        return [math.prod(shape) for shape, _ in self.columns.values()]

    def _parsed(self, packed: Tensor) -> Tensor:
        return tf.reshape(tf.io.parse_tensor(packed, tf.float32), [-1, sum(self._widths)])

    def _split(self, rows: Tensor) -> dict[str, Tensor]:
        return {
            key: tf.cast(tf.reshape(values, [-1, *shape]), dtype)
            for (key, (shape, dtype)), values in zip(self.columns.items(), tf.split(rows, self._widths, 1), strict=True)
        }
