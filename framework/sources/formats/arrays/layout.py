"""What the arrays in a file are: their splits, and which hold images or class names."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import tokens_of

Arrays = dict[str, Any]  # by name, each read on slicing
_MAX_BLOCK_BYTES = 32 << 20
_CLASS_LISTS = re.compile(r"(^|/)(list_?classes|classes|(class|label)_?names)$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Part:
    """The arrays of one split or group in a file, under their names without that."""

    name: str
    arrays: Arrays
    first_row: int = 0


def is_class_list(name: str, array: Any) -> bool:
    return bool(_CLASS_LISTS.search(name)) and array.dtype.kind in "OSU" and len(array) == len(set(array[:].tolist()))


def holds_images(array: Any) -> bool:
    if array.ndim == 1:  # encoded files, as variable-length rows of bytes
        return array.dtype.kind == "O" and len(array) > 0 and isinstance(array[0], np.ndarray)
    return array.ndim <= 4 and math.prod(array.shape[1:]) >= 16 and array.dtype.kind in "buif"


def block_of(array: Any) -> int:
    rows = array.chunks[0] if getattr(array, "compression", None) else 1
    return int(max(min(rows, _MAX_BLOCK_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize)), 1))


def parts_of(arrays: Arrays) -> list[Part]:
    arrays = {name: array for name, array in arrays.items() if array.ndim and not is_class_list(name, array)}
    leaves = [name.rpartition("/")[2] for name in arrays]
    groups_repeat = len(set(leaves)) < len(leaves) and not all(map(split_named, leaves))
    parts: dict[str, Arrays] = {}
    for name, array in arrays.items():
        words = tokens_of(name)
        split_word = next((word for word in words if split_named(word)), None)
        if groups_repeat:
            part, _, name = name.rpartition("/")
        elif split_word and len(words) > 1:
            part, name = split_word, "_".join(word for word in words if word != split_word)
        else:
            part = ""
        parts.setdefault(part, {})[name] = array
    return [
        Part(name, held) for name, held in parts.items() if len(parts) == 1 or any(map(holds_images, held.values()))
    ]


def listed(arrays: Arrays) -> str:
    return ", ".join(f"{name} {list(array.shape)} {array.dtype}" for name, array in arrays.items())
