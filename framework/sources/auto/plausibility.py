"""Classes that nobody meant: signs that a reader took something else for labels."""

import re
from collections.abc import Mapping

from framework.core.errors import join_truncated
from framework.io.paths import fold
from framework.sources.layout.split_words import split_named
from framework.sources.layout.tags import look_like_tags
from framework.sources.layout.vocabulary import PART, is_among, words_of

# These are never the name of a class. The others may be: a train, a face mask, a target.
_NEVER_CLASSES = re.compile(
    r"(jpeg|png)?(images|imgs)|labels|annotations?|masks|ground_?truth|unlabell?ed|"
    r"(test|val|valid|validation)(_?(set|data|images?))?\d*"
)
_FEWEST_TO_JUDGE = 8  # classes


def single_class(counts: Mapping[str, int]) -> str | None:
    """`counts` holds each class's records."""
    if len(counts) != 1:
        return None
    return f"every record is of the one class {next(iter(counts))!r}, so a classifier would always be right"


def names_like_roles(counts: Mapping[str, int]) -> str | None:
    def is_role(name: str) -> bool:
        words = words_of(name)
        return bool(words) and all(is_among(word, PART) or split_named(word) for word in words)

    suspects = list(filter(is_role, counts))
    if not (len(suspects) >= 2 and len(suspects) >= len(counts) / 2):
        suspects = [name for name in counts if _NEVER_CLASSES.fullmatch(fold(name))]
    if not suspects:
        return None
    return f"these classes are named like splits or parts of a data set, not like things: {join_truncated(suspects)}"


def class_per_record(counts: Mapping[str, int]) -> str | None:
    names, records = list(counts), sum(counts.values())
    if len(names) < _FEWEST_TO_JUDGE:
        return None
    examples = join_truncated((name if len(name) < 30 else f"{name[:27]}..." for name in names), 3)
    told = f"there are {len(names):,} classes for {records:,} records ({examples})"
    is_thin = len(names) > 0.7 * records
    if all(re.fullmatch(r"\d+( \d+){3,}", name) for name in names if name not in ("", "-1")):
        return f"{told}: they look like run lengths or coordinates"
    if all(re.fullmatch(r"-?\d+([.,]\d+)?", name) for name in names):
        is_measured = is_thin or any(re.search(r"[.,]\d*[1-9]", name) for name in names)
        return f"{told}: they look like measurements, which +recipe=regressor learns" if is_measured else None
    if look_like_tags(names):
        return f"{told}: they look like lists of tags, which +recipe=multilabel learns"
    return f"{told}, which is nearly a class for each" if is_thin else None


# By the code of the finding that each becomes.
JUDGES = {"single_class": single_class, "class_names_suspect": names_like_roles, "class_per_record": class_per_record}
