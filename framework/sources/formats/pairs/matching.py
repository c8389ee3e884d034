"""Which input goes with which target."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from framework.core.errors import DataError
from framework.io.paths import IMAGE_SUFFIXES, fold, walk
from framework.sources.formats.pairs.roles import Member
from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import ROLE, tokens_of

_ROLE_SUFFIX = re.compile(rf"[_.-]({'|'.join(sorted(ROLE))})$")

Key = Callable[[Member], Hashable]


def plain_stem(path: Path) -> str:
    return _ROLE_SUFFIX.sub("", fold(path.stem))


def files_by_key(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in walk(folder, IMAGE_SUFFIXES):
        key = fold((path.parent.relative_to(folder) / plain_stem(path)).as_posix())
        if files.setdefault(key, path) != path:
            raise _ambiguous(files[key], path)
    return files


def match(inputs: list[Member], targets: list[Member]) -> dict[Member, Member]:
    """Each target's input, under the strictest rule that pairs most of them. Empty if none does."""
    # A file of one split never goes with a file of another.
    splits_apply = all(any(member.split for member in members) for members in (inputs, targets))
    for stem_rule, by_context in itertools.product((_plain, _distinctive, _numbers), (True, False)):
        groups = defaultdict[Hashable, tuple[list[Member], list[Member]]](lambda: ([], []))
        for side, members in enumerate((inputs, targets)):
            stem = stem_rule(members)
            for member in members:
                groups[splits_apply and member.split, by_context and member.context, stem(member)][side].append(member)
        met = list(filter(all, groups.values()))
        pairs = {masks[0]: images[0] for images, masks in met if len(images) == len(masks) == 1}
        if stem_rule is _plain and by_context and 2 * len(met) > len(targets):
            for twins in (side for group in met for side in group if len(side) > 1):
                raise _ambiguous(twins[0].path, twins[1].path)
        # Numbers that run from 0 on one side and from 1 on the other would pair nearly all, and each wrongly.
        smaller = min(len(inputs), len(targets))
        if len(pairs) == len(targets) or (stem_rule is not _numbers and 2 * len(pairs) > smaller):
            return pairs
    return {}


def _plain(members: list[Member]) -> Key:
    return lambda member: plain_stem(member.path)


def _distinctive(members: list[Member]) -> Callable[[Member], tuple[str, ...]]:
    """The words of a name that its role's other files lack: `21` of `21_manual1` and of `21_training`."""

    def words(member: Member) -> list[str]:
        return [word for word in tokens_of(fold(member.path.stem)) if not (word.isalpha() and split_named(word))]

    common = set.intersection(*(set(words(member)) for member in members)) if len(members) > 1 else set()
    return lambda member: tuple(word for word in words(member) if word not in common)


def _numbers(members: list[Member]) -> Key:
    words = _distinctive(members)
    return lambda member: tuple(map(int, re.findall(r"\d{1,18}", " ".join(words(member))))) or member.path


def _ambiguous(one: Path, other: Path) -> DataError:
    return DataError(f"{one} and {other} would pair with the same files.", "Rename or move one of them.")
