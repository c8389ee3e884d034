"""The pairs that a folder holds."""

import dataclasses
from pathlib import Path

from framework.core.errors import DataError, join_truncated, suggest
from framework.core.schema import Auto
from framework.core.shell import override
from framework.io.paths import fold, name_under
from framework.sources.formats.pairs.looks import are_flat, are_related
from framework.sources.formats.pairs.matching import match
from framework.sources.formats.pairs.roles import INPUT, Member, Roles, arrangements
from framework.sources.layout.roles import in_input_order, is_answer, only, words_of

# Made from the labels or by a model. As an input, such a picture would give the answer away.
_DERIVED = {"overlay", "vi", "viz", "visual", "visualization", "visualisation", "preview", "blend", "merged"}
_DERIVED |= {"pred", "predict", "predicted", "prediction", "result", "object", "instance", "npy"}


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
        return [member.path for member in pairs.values()], [member.path for member in pairs]


def find_pairing(root: Path, inputs: tuple[str, ...] | Auto = "auto", target: str = "auto") -> Pairing | None:
    """None where nothing suggests pairs. Raises where something does, and the files do not bear it out."""
    chosen = [*(() if inputs == "auto" else inputs), *([] if target == "auto" else [target])]
    failures = []
    for roles in arrangements(root, chosen):
        try:
            if len(roles) > 1:
                return _pair(root, roles, inputs, target)
        except _NoPairsError as error:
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
    plain = [name for name in others if not (is_answer(name) or words_of(name) & _DERIVED)] or others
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
    return Pairing(roles, target, {name: own for name, own in found.items() if inputs != "auto" or 2 * len(own) > most})


def _target_among(roles: Roles, free: list[str]) -> str:
    answers = [name for name in free if is_answer(name) or ("*" in name and not name.startswith("*."))]
    answers = [name for name in answers if not words_of(name) & _DERIVED] or answers
    answers = [name for name in answers if any(member.split for member in roles[name])] or answers
    if len(free) > 1 and not answers:
        paths = {name: [member.path for member in roles[name]] for name in sorted(free, key=fold)}
        answers = [name for name in free if are_flat(paths[name])]
        if list(map(fold, paths)) == ["a", "b"] and (len(answers) == 1 or are_related(*paths.values())):
            answers = list(paths)[1:]  # pix2pix goes from A to B, even where A is the plainer picture
    if len(free) > 1 and len(answers) != 1 and not any(map(is_answer, answers)):
        raise _NoPairsError(
            f"cannot tell which of these holds the targets: {join_truncated(free)}.",
            f"Choose it, as in {override('data.target', free[-1])}",
        )
    return only(free if len(free) == 1 else answers, roles, "targets", "target")
