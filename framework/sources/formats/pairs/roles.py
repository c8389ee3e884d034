"""Which images are inputs and which are targets, by their folders or their names."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from framework.io.paths import IMAGE_SUFFIXES, fold, walk
from framework.sources.layout.split_words import split_named, without_split_words
from framework.sources.layout.vocabulary import MASK, is_label_name

INPUT = "image"  # the role of an image that nothing marks
_MARKS = f"(?:{'|'.join(sorted(MASK | {'masks', 'lab'}))})"
_MARKED_STEM = re.compile(rf".+?(?P<suffix>[\W_](?:{_MARKS}|hr|clean))|(?P<prefix>{_MARKS}[\W_]?)\d.*")
_MOST_TWINS = 4
MOST_FIGURES = 3  # so few pictures beside the data's folders illustrate a README

Parts = tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Member:
    path: Path
    split: str | None
    above: Parts  # the folders above that of its role
    below: Parts  # and those between that and the file
    context: Parts  # the folders that are neither roles nor splits: a site, a patient


Roles = dict[str, list[Member]]


def arrangements(root: Path, chosen: Collection[str]) -> Iterator[Roles]:
    """Each way to give the images roles, the most explicit first. `chosen` holds the roles that the user has named."""
    above = len(root.parts)
    images = [path.parts[above:] for path in walk(root, IMAGE_SUFFIXES)]
    deeper = [parts for parts in images if len(parts) > 1]
    images = deeper if len(images) - len(deeper) <= min(MOST_FIGURES, len(deeper) / 10) else images
    folders = {parts[:depth] for parts in images for depth in range(1, len(parts))}
    named = {fold(name).partition("/*")[0] for name in chosen} - {INPUT}
    if not any("*" in name for name in named):
        marked = {folder for folder in folders if _is_marked(folder[-1], named)}
        marked -= {folder[:depth] for folder in marked for depth in range(len(folder))}  # `masks_v2/` may wrap it all
        if marked:
            roles = _by_folder(root, images, folders, marked, chosen)
            yield roles
            if (by_ending := _by_ending(roles)).keys() != roles.keys():
                yield by_ending
    marks = {parts: _mark_of(parts[-1]) for parts in images}
    if any(marks.values()):
        yield _by_name(root, marks)
    stems = Counter((*parts[:-1], parts[-1].rpartition(".")[0]) for parts in images)
    if 2 * sum(uses == 2 for uses in stems.values()) > len(stems):
        yield _by_name(root, {parts: f"*{fold(Path(parts[-1]).suffix)}" for parts in images})
    if twins := _twins(images):
        yield _by_folder(root, images, folders, twins, chosen)


def _is_marked(name: str, named: set[str]) -> bool:
    return fold(name) in named or fold(without_split_words(name)) in named or is_label_name(name)


def _mark_of(name: str) -> str:
    match = _MARKED_STEM.fullmatch(fold(name.rpartition(".")[0]))
    if not match:
        return ""
    return f"*{match['suffix']}" if match["suffix"] else f"{match['prefix']}*"


def _by_ending(roles: Roles) -> Roles:
    """A folder with several kinds of mask for each image is a role for each, as in `gtFine/*_labelIds`."""
    divided: Roles = {}
    for name, members in roles.items():
        kinds = defaultdict[str, list[Member]](list)
        for member in members:
            kinds[f"{name}/*_{member.path.stem.rpartition('_')[2]}"].append(member)
        are_alike = 1 < len(kinds) < len(members) and len(set(map(len, kinds.values()))) == 1
        if is_label_name(name) and are_alike and all(kind[-1].isalpha() for kind in kinds):
            divided |= kinds
        else:
            divided[name] = members
    return divided


def _twins(images: list[Parts]) -> set[Parts]:
    """A few folders side by side that hold the same names."""
    stems = defaultdict[Parts, dict[Parts, set[str]]](dict)
    for parts in filter(lambda parts: len(parts) > 1 and without_split_words(parts[-2]), images):
        stems[parts[:-2]].setdefault(parts[:-1], set()).add(Path(parts[-1]).stem)
    return {
        folder
        for siblings in stems.values()
        if 1 < len(siblings) <= _MOST_TWINS
        and len(set.intersection(*siblings.values())) > 0.9 * max(map(len, siblings.values()))
        for folder in siblings
    }


def _by_folder(
    root: Path, images: list[Parts], folders: set[Parts], marked: set[Parts], chosen: Collection[str]
) -> Roles:
    """A marked folder and its siblings are roles, wherever else their names appear."""
    spellings = {fold(name): name for name in chosen}

    def role_of(name: str) -> str:
        bare = name if fold(name) in spellings else without_split_words(name)
        return spellings.setdefault(fold(bare), bare)

    parents = {folder[:-1] for folder in marked}
    names = {role_of(folder[-1]) for folder in sorted(folders) if folder[:-1] in parents} - {""}
    roles = defaultdict[str, list[Member]](list)
    for parts in images:
        above = parts[:-1]
        depth = max((depth for depth, name in enumerate(above) if role_of(name) in names), default=len(above))
        context = tuple(fold(role_of(name)) for name in above if role_of(name) not in (*names, ""))
        split = split_named("/".join(name for name in above if role_of(name) != name))
        member = Member(root.joinpath(*parts), split, above[:depth], above[depth + 1 :], context)
        roles[role_of(above[depth]) if depth < len(above) else INPUT].append(member)
    return roles


def _by_name(root: Path, marks: dict[Parts, str]) -> Roles:
    roles = defaultdict[str, list[Member]](list)
    for parts, mark in marks.items():
        context = tuple(fold(bare) for name in parts[:-1] if (bare := without_split_words(name)))
        member = Member(root.joinpath(*parts), split_named("/".join(parts[:-1])), parts[:-1], (), context)
        roles[mark or INPUT].append(member)
    return roles
