"""From the labels in the files to class numbers, without guessing."""

import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from framework.core.errors import DataError, join_truncated
from framework.core.example import IGNORE
from framework.core.paths import fold, natural_order
from framework.index.masks import Masks
from framework.sources import Contents, Source
from framework.sources.base import Label


def _as_text(name: str) -> str:
    """A file name's bytes that are no UTF-8 are taken as Latin-1, since no config or page could hold them."""
    return re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), name)


def _look(name: str) -> str:
    """A name without the differences that cannot be seen: kinds and runs of space, and invisible marks."""
    seen = " ".join("".join(c for c in _as_text(name) if unicodedata.category(c) != "Cf").split())
    return seen if len(seen) == 1 else fold(seen)  # among letters, b and B are two classes


def _class_order(name: str) -> tuple[object, str]:
    return natural_order(name), name


@dataclasses.dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    ids: dict[int, str]  # the files' own ids, which need not be dense or start at 0
    offset: int = 0

    @classmethod
    def of(cls, source: Source, contents: Contents, seen: Mapping[Label, int]) -> "Classes":
        numbers = sorted(label + source.label_offset for label in seen if isinstance(label, int))
        names = tuple(map(_as_text, contents.classes)) if source.classes == "auto" else source.classes
        if not names:
            spellings: dict[str, str] = {}  # `Green` and `green` are one class, under the commoner spelling
            for label, _ in Counter(seen).most_common():
                if isinstance(label, str) and label.strip():
                    spellings.setdefault(_look(label), _as_text(label).strip())
            names = tuple(sorted({*spellings.values(), *(str(n) for n in numbers if n >= 0)}, key=_class_order))
        if contents.class_ids:
            ids = dict(contents.class_ids)
        elif all(re.fullmatch(r"\d{1,18}", name) for name in names):
            ids = {int(name): name for name in names}
        else:
            ids = dict(enumerate(names))
        return cls(names, ids, source.label_offset)

    @classmethod
    def after(
        cls, earlier: tuple[str, ...], source: Source, contents: Contents, seen: Mapping[Label, int]
    ) -> "Classes":
        """An earlier run's classes keep their numbers, unless none is here, or the files' ids would change meaning."""
        own = cls.of(source, contents, seen)
        new = [name for name in own.names if cls(earlier, {}).number_of(name) == IGNORE]
        if not seen or len(new) == len(own.names):
            return own
        merged = cls.of(dataclasses.replace(source, classes=(*earlier, *new)), contents, seen)
        return merged if all(own._meaning(label) == merged._meaning(label) for label in seen) else own

    @classmethod
    def of_masks(cls, source: Source, contents: Contents, masks: Masks) -> "Classes":
        shown = tuple(contents.class_ids.get(value) or masks.show(value) for value in masks.values)
        listed = () if contents.class_ids else contents.classes
        names = tuple(map(_as_text, listed or shown)) if source.classes == "auto" else source.classes
        if len(names) != len(shown):
            raise DataError(
                f"data.classes names {len(names)} classes, "
                f"but the masks hold {len(shown)} values: {join_truncated(map(masks.show, masks.values), 20)}.",
                "Name one class per value, or list each class's value in data.mask_values=[...]",
            )
        return cls(names, dict(zip(masks.values, names, strict=True)))

    def number_of(self, label: Label) -> int:
        name = self.ids.get(label + self.offset) if isinstance(label, int) else label
        if name in self.names:
            return self.names.index(name)
        for form in (fold, _look) if name else ():
            alike = [number for number, known in enumerate(self.names) if form(known) == form(str(name))]
            if len(alike) == 1:
                return alike[0]
        return IGNORE

    def _meaning(self, label: Label) -> str | None:
        number = self.number_of(label)
        return None if number == IGNORE else _look(self.names[number])

    @property
    def output_ids(self) -> list[int]:
        """Each class's id in the files, for results that other tools will read."""
        by_name = {name: file_id - self.offset for file_id, name in reversed(self.ids.items())}
        return [by_name.get(name, number) for number, name in enumerate(self.names)]
