"""The pairs that a folder holds."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from framework.core.errors import DataError, join_truncated, suggest
from framework.core.schema import Auto
from framework.io.paths import fold, name_under
from framework.sources.formats.pairs.looks import are_flat, are_related, holds_few_values
from framework.sources.formats.pairs.matching import match
from framework.sources.formats.pairs.roles import INPUT, Member, Roles, arrangements
from framework.sources.layout.guesses import AmbiguousError, question
from framework.sources.layout.vocabulary import DERIVED, in_input_order, is_label_name, mentions

_JPEGS = {"*.jpg", "*.jpeg"}


class UnclearPairsError(AmbiguousError):
    """The images look like pairs, so their folders are no classes, but no name says which are the targets."""


class _NoPairsError(DataError):
    """The files do not bear these roles out, so other roles are worth a try."""


@dataclasses.dataclass(frozen=True)
class Pairing:
    roles: Roles
    target: str
    partners: dict[str, dict[Member, Member]]  # for each input, from a target to its image

    def paths(self) -> tuple[list[Path], list[Path]]:
        """The first input's files, and their targets."""
        pairs = next(iter(self.partners.values()))
        return _paths(pairs.values()), _paths(pairs)


def find_pairing(root: Path, inputs: tuple[str, ...] | Auto = "auto", target: str = "auto") -> Pairing | None:
    """None where nothing suggests pairs. Raises where something does, and the files do not bear it out."""
    chosen = [*(() if inputs == "auto" else inputs), *([] if target == "auto" else [target])]
    failures = []
    for roles in arrangements(root, chosen):
        try:
            if len(roles) > 1:
                return _pair(root, roles, inputs, target)
        except _NoPairsError as error:
            marked = sum(len(members) for name, members in roles.items() if "*" in name)
            if chosen or not 0 < 10 * marked < len(roles.get(INPUT, ())):  # a few photos may be of a `ski_mask`
                failures.append(error)
    if failures:
        raise failures[0]
    return None


def _pair(root: Path, roles: Roles, inputs: tuple[str, ...] | Auto, target: str) -> Pairing:
    if target == "auto":
        target = _target_among(roles, [name for name in roles if inputs == "auto" or name not in inputs])
    if target.startswith("*.") and len(roles) == 2:
        roles = {name if name == target else INPUT: members for name, members in roles.items()}
    for name in (*(() if inputs == "auto" else inputs), target):
        if name not in roles:
            raise _NoPairsError(f"{root} has no folder of images named {name}.", suggest(name, roles))
    others = [name for name in roles if name != target]
    plain = [name for name in others if not (is_label_name(name) or mentions(name, DERIVED))] or others
    partners = {
        name: match(roles[name], roles[target]) for name in (in_input_order(plain) if inputs == "auto" else inputs)
    }
    found = {name: pairs for name, pairs in partners.items() if pairs}
    if not found or (inputs != "auto" and found != partners):
        stray = next(name for name in sorted(partners, key=lambda name: -len(roles[name])) if name not in found)
        one, other = (
            join_truncated((name_under(root, member.path) for member in roles[name]), 2) for name in (stray, target)
        )
        raise _NoPairsError(
            f"these names do not pair up: {one}, against {other}.", "Give each target the name of its image."
        )
    most = max(map(len, found.values()))
    if inputs == "auto":
        found = {name: pairs for name, pairs in found.items() if 2 * len(pairs) > most}
        if len(found) > 1 and INPUT in found and all(_lies_apart(root, *pair) for pair in found[INPUT].items()):
            del found[INPUT]  # these are the photos that the set was made from, and no second input
    return Pairing(roles, target, found)


def _lies_apart(root: Path, target: Member, image: Member) -> bool:
    """Whether the image is in no role's folder, and not beside the target's either."""
    has_no_role = image.path.parent == root.joinpath(*image.above)
    return has_no_role and target.above not in (image.above, image.above[:-1])


def _target_among(roles: Roles, free: list[str]) -> str:
    named = [name for name in free if is_label_name(name) or ("*" in name and not name.startswith("*."))]
    named = [name for name in named if not mentions(name, DERIVED)] or named
    named = [name for name in named if any(member.split for member in roles[name])] or named
    if not named and len(free) == 2 and not _JPEGS.isdisjoint(free):  # a JPEG cannot keep a mask's values
        named = [name for name in free if name not in _JPEGS and holds_few_values(_paths(roles[name]))]
    for candidates in (free, named):
        if len(candidates) == 1:
            return candidates[0]
    options = named or free[::-1]  # the last is likeliest, as in A and B
    asked = str(question("data.target", options, "which images are the targets"))
    if _look_paired(roles, options):
        raise UnclearPairsError(asked)
    raise AmbiguousError(asked) if named else _NoPairsError(asked)


def _paths(members: Iterable[Member]) -> list[Path]:
    return [member.path for member in members]


def _look_paired(roles: Roles, options: list[str]) -> bool:
    """Whether one of the options holds masks of other images, or they are pix2pix's A and B."""
    paths = {name: _paths(members) for name, members in roles.items()}
    if sorted(map(fold, options)) == ["a", "b"] and are_related(*(paths[name] for name in options)):
        return True
    masks = next((name for name in options if are_flat(paths[name])), None)
    if masks is None:
        return False
    return any(name != masks and match(roles[name], roles[masks]) and not are_flat(paths[name]) for name in roles)
