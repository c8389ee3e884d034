"""From the labels in the files to class numbers, without guessing."""

import dataclasses
import re
from collections import Counter

from framework.core.example import IGNORE
from framework.core.paths import fold
from framework.sources import Contents, Source
from framework.sources.base import Label


def natural_order(name: str) -> list[tuple[int, str]]:
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", fold(name))]


@dataclasses.dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    ids: dict[int, str]  # the files' own ids, which need not be dense or start at 0
    offset: int = 0

    @classmethod
    def of(cls, source: Source, contents: Contents, seen: Counter[Label]) -> "Classes":
        numbers = sorted(label + source.label_offset for label in seen if isinstance(label, int))
        names = contents.classes if source.classes == "auto" else source.classes
        if not names:
            spellings: dict[str, str] = {}  # `Green` and `green` are one class, under the commoner spelling
            for label, _ in seen.most_common():
                if isinstance(label, str) and label.strip():
                    spellings.setdefault(fold(label), label.strip())
            names = tuple(sorted({*spellings.values(), *(str(n) for n in numbers if n >= 0)}, key=natural_order))
        if contents.class_ids:
            ids = dict(contents.class_ids)
        elif all(re.fullmatch(r"\d{1,18}", name) for name in names):
            ids = {int(name): name for name in names}
        else:
            ids = dict(enumerate(names))
        return cls(names, ids, source.label_offset)

    def number_of(self, label: Label) -> int:
        name = self.ids.get(label + self.offset) if isinstance(label, int) else label
        if name in self.names:
            return self.names.index(name)
        alike = [number for number, known in enumerate(self.names) if name and fold(known) == fold(name)]
        return alike[0] if len(alike) == 1 else IGNORE

    @property
    def output_ids(self) -> list[int]:
        """Each class's id in the files, for results that other tools will read."""
        by_name = {name: file_id - self.offset for file_id, name in reversed(self.ids.items())}
        return [by_name.get(name, number) for number, name in enumerate(self.names)]
