"""One group for each record, from all that its labels say of patients, videos and the like."""

import array
import dataclasses

import numpy as np

from framework.core.components import joined
from framework.core.console import count
from framework.core.errors import DataError, join_truncated
from framework.io.tables import column_key
from framework.sources import Record
from framework.sources.layout.groups import GroupBy, kind_of_group, trust_in

_STATED = ""  # the column that `Record.group` stands for
_MOST_IN_ONE = 0.75  # of the records, after a further column has joined groups


@dataclasses.dataclass(frozen=True)
class Grouping:
    names: list[str]  # of the groups
    of_records: np.ndarray  # into `names`; -1 for none
    remarks: list[str]  # which columns were followed, and which not


class GroupCollector:
    """Records that share a value in any column are of one group, and so are those that a chain of them links."""

    def __init__(self, group_by: GroupBy) -> None:
        self._group_by = group_by
        self._values: dict[str, dict[str, int]] = {}  # each column's, numbered
        self._uses: dict[str, array.array[int]] = {}  # each column's pairs of a record and a value
        self._labels = array.array("i")

    def add(self, record: Record, label: int) -> None:
        """`label` numbers a classifier's label, and is otherwise -1."""
        stated = [] if record.group is None else [(_STATED, record.group)]
        for column, value in (*stated, *record.related):
            values = self._values.setdefault(column, {})
            uses = self._uses.setdefault(column, array.array("i"))
            uses.extend([len(self._labels), values.setdefault(value, len(values))])
        self._labels.append(label)

    def grouping(self) -> Grouping:
        self._refuse_absent_columns()
        links, followed, remarks = np.zeros((0, 2), np.int32), list[str](), []
        for column in sorted(self._uses, key=lambda column: (column != _STATED, trust_in(column))):
            extended = np.concatenate([links, self._links(column)])
            is_guess = column != _STATED and self._group_by == "usual"
            if is_guess and (objection := self._objection(column, extended, followed)):
                remarks.append(f"data: {column} makes no groups, since {objection}. data.group_by can insist.")
            else:
                links, followed = extended, [*followed, column]
        names, of_records = self._named(joined(len(self._labels), links), followed)
        if columns := [column for column in followed if column != _STATED]:
            remarks.append(f"data: records of one {' or '.join(columns)} stay together: {count(len(names), 'group')}.")
        return Grouping(names, of_records, remarks)

    def _pairs(self, column: str) -> np.ndarray:
        return np.frombuffer(self._uses[column], np.int32).reshape(-1, 2)

    def _links(self, column: str) -> np.ndarray:
        """Each record, with the first that has its value."""
        records, values = self._pairs(column).T
        return np.stack([records, records[np.unique(values, return_index=True)[1]][values]], 1)

    def _objection(self, column: str, links: np.ndarray, followed: list[str]) -> str | None:
        """A column such as `session` may count anew for each patient, and one such as `scene` may be the class."""
        lowest, labels = joined(len(self._labels), links), np.frombuffer(self._labels, np.int32)
        sizes = np.unique(lowest, return_counts=True)[1]
        if len(sizes) == 1 or (followed and (len(sizes) < 3 or sizes.max() > _MOST_IN_ONE * len(lowest))):
            return f"{sizes.max():,} of {count(len(lowest), 'record')} would be in one"
        classes = len(np.unique(labels))
        if classes > 1 and np.unique(np.stack([labels, lowest]), axis=1).shape[1] == classes:
            return "no class would be in more than one"
        return None

    def _named(self, lowest: np.ndarray, followed: list[str]) -> tuple[list[str], np.ndarray]:
        """A group is named for its least value in the most trusted column, so the order of the records is no matter."""
        names: dict[int, str] = {}
        for column in reversed(followed):
            prefix = "" if column == followed[0] else f"{kind_of_group(column) or column} "
            records, values = self._pairs(column).T
            groups = lowest[records[np.unique(values, return_index=True)[1]]].tolist()
            for value, group in sorted(zip(self._values[column], groups, strict=True), reverse=True):
                names[group] = prefix + value
        places = np.full(len(lowest), -1, np.int32)
        places[list(names)] = np.arange(len(names))
        return list(names.values()), places[lowest]

    def _refuse_absent_columns(self) -> None:
        present = set(map(column_key, self._uses))
        wanted = () if self._group_by == "usual" else self._group_by
        if absent := [name for name in wanted if column_key(name) not in present]:
            raise DataError(
                f"data.group_by names {join_truncated(absent)}, of which no record has a value.",
                "Name a column of the table, a key of the images or an array, or set data.group_by=usual",
            )
