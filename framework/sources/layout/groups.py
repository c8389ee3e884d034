"""Columns, keys and arrays that say which records are related: one patient, one video, one slide."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from framework.io.tables import column_key

# Where several apply, the earlier ones are trusted first.
_KIND_NAMES = (
    "group patient subject participant person individual donor animal speaker signer writer driver user "
    "case study exam examination accession visit encounter specimen lesion slide wsi volume scan series "
    "video movie recording clip sequence seq drive trip flight episode scene session plate site hospital"
)
_KINDS = _KIND_NAMES.split()
_ONLY_AS_IDS = {"person", "animal", "user", "driver", "volume", "plate"}  # or else they are labels or measurements
_ID = "ids?|u?uid|instanceuid|no|nr|num|number|name|code|barcode|key|idx|index|token|file|filename|path"
_NAME = re.compile(
    rf"(?:image|meta|source|src|original|orig|parent|anon|anonymi[sz]ed)?(id)?({'|'.join(_KINDS)})s?({_ID})?"
)
_MISSING = {"", "nan", "none", "null", "na", "n/a", "unknown", "?", "-", "-1"}

GroupBy = tuple[str, ...] | Literal["usual"]
Groups = list[tuple[str, str]]  # the name of a column, and a record's value in it


def kind_of_group(name: str) -> str | None:
    """`patient` for PatientID. None for a name that speaks of no group."""
    match = _NAME.fullmatch(column_key(name))
    if not match or (match[2] in _ONLY_AS_IDS and not (match[1] or match[3])):
        return None
    return match[2]


def trust_in(name: str) -> int:
    """Lower is more."""
    kind = kind_of_group(name)
    return _KINDS.index(kind) if kind else len(_KINDS)


def is_group(name: str, group_by: GroupBy) -> bool:
    if group_by == "usual":
        return kind_of_group(name) is not None
    return column_key(name) in map(column_key, group_by)


def groups_in(entry: Mapping[str, Any], group_by: GroupBy) -> Groups:
    """From one record's keys, or features."""
    return groups_of((name, value) for name, value in entry.items() if is_group(name, group_by))


def groups_of(values: Iterable[tuple[str, Any]]) -> Groups:
    texts = ((name, _as_text(value)) for name, value in values)
    return list(dict.fromkeys((name, text) for name, text in texts if text.lower() not in _MISSING))


def _as_text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return _as_text(value[0]) if len(value) == 1 else ""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip())  # a column with a gap is saved as floats
