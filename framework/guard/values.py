"""The fields of an element or a batch, however they are nested, and the first bad value among them."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.core.lazy import Tensor, keras, tf
from framework.core.ranges import UNBOUNDED, Range, show, with_slack
from framework.guard.watching import as_array

Fields = Mapping[str, np.ndarray]
_TUPLE_NAMES = ("x", "y", "sample_weight")
_LONGEST_NAME = 1024
_EXTENSION = re.compile(r"\.\w{2,5}$")  # tells a path with spaces from a sentence


def named_fields(element: Any) -> dict[str, Tensor]:
    """By keys, as in `x.image`. A plain tuple at the top is Keras's x, y and sample weight."""
    if type(element) is tuple and len(element) <= len(_TUPLE_NAMES):
        parts = list(zip(_TUPLE_NAMES, element, strict=False))
    else:
        parts = [("" if keras.tree.is_nested(element) else "x", element)]
    return {
        ".".join(filter(None, [name, *map(str, path)])): _flat(leaf)
        for name, part in parts
        for path, leaf in _with_paths(part)
        if leaf is not None and not isinstance(leaf, tf.experimental.Optional | tf.data.Dataset)
    }


def _with_paths(part: Any) -> list[tuple[tuple[Any, ...], Any]]:
    return list(keras.tree.flatten_with_path(part._asdict() if hasattr(part, "_asdict") else part))


def _flat(leaf: Any) -> Tensor:
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.flat_values
    return leaf.values if isinstance(leaf, tf.SparseTensor) else leaf


def field_arrays(element: Any) -> dict[str, np.ndarray]:
    """Ragged fields are padded with zeros, so that a position in one is still a position in the batch."""
    padded = tf.nest.map_structure(lambda x: x.to_tensor() if isinstance(x, tf.RaggedTensor) else x, element)
    return {name: as_array(values) for name, values in named_fields(padded).items()}


def not_finite(batch: Any) -> set[str]:
    """The fields that hold NaN or infinity. Max-pooling or a fused ReLU would hide that from the loss."""
    floats = {name: values for name, values in named_fields(batch).items() if tf.as_dtype(values.dtype).is_floating}
    suspects = [name for name, values in floats.items() if not np.isfinite(as_array(tf.reduce_sum(values)))]
    return {name for name in suspects if not np.isfinite(as_array(floats[name])).all()}


@dataclasses.dataclass(frozen=True)
class OutOfBounds:
    field: str
    position: list[int]
    value: float
    count: int
    bounds: Range

    def details(self) -> dict[str, Any]:
        return {"field": self.field, "position": self.position, "value": self.value}

    def __str__(self) -> str:
        outside = f", outside the declared {show(self.bounds)}" if np.isfinite(self.value) else ""
        more = f" (and {self.count - 1:,} more)" if self.count > 1 else ""
        return f"{self.field}{self.position or ''} is {self.value:g}{outside}{more}"


def limits(bounds: Range) -> Range:
    """Finite, so that one comparison also refuses infinity."""
    (floor, ceiling), largest = with_slack(bounds), float(np.finfo(np.float64).max)
    return max(floor, -largest), min(ceiling, largest)


def bad_value(field: str, values: np.ndarray, bounds: Range = UNBOUNDED) -> OutOfBounds | None:
    if values.dtype.kind not in "fiub":
        return None
    bad = ~np.isfinite(values)
    if not bad.any():
        floor, ceiling = np.array(limits(bounds))
        bad = (values < floor) | (values > ceiling)
    if not bad.any():
        return None
    position = np.argwhere(bad)[0].tolist()
    return OutOfBounds(field, position, float(values[*position]), int(bad.sum()), bounds)


def file_names(fields: Fields, size: int | None, rows: list[int]) -> list[str]:
    """Short, printable text that travels with these rows of a batch of `size`, or with the element as a whole."""
    found = []
    for values in fields.values():
        if values.dtype.kind in "OSU" and values.size == 1:
            found += [values.item()]
        elif values.dtype.kind in "OSU" and values.shape == (size,):
            found += values[rows].tolist()
    short = [text for text in found if 0 < len(text) <= _LONGEST_NAME]
    texts = [text.decode(errors="backslashreplace") if isinstance(text, bytes) else text for text in short]
    names = [text for text in texts if text.isprintable() and (" " not in text or _EXTENSION.search(text))]
    return list(dict.fromkeys(names))
