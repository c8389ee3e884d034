"""An audit as a table and as a page of pictures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from framework.reports.drawing import inline
from framework.reports.pages import write_page

SUSPECT = 0.5


class Shown(NamedTuple):
    entry: Mapping[str, Any]
    pictures: Mapping[str, Image.Image]  # by caption


def in_words(value: Any) -> str:
    """A label or a suggestion. Of an object, the values speak for themselves: `move RBC [10, 20, 90, 80]`."""
    if isinstance(value, Mapping):
        bare = ("action", "class", "box")
        return " ".join(in_words(item) if key in bare else f"{key} {in_words(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_words, value))}]"
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None else str(value)


def suspects_by_kind(document: Mapping[str, Any]) -> dict[str, int]:
    return dict(Counter(entry["kind"] for entry in document["records"] if entry["score"] >= SUSPECT).most_common())


def suggestions(entries: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each record's gravest doubt and its further ones, worst first, so that a user can keep or drop each."""
    rows = []
    for entry in entries:
        rows += [{**entry, **doubt, "place": place} for place, doubt in enumerate([entry, *entry["also"]])]
    return sorted(rows, key=lambda row: -row["score"])


def audit_rows(document: Mapping[str, Any]) -> Iterator[Sequence[object]]:
    yield "record", "score", "kind", "suggestion", "label", "split", "suggestion_is"
    for row in suggestions(document["records"]):
        suggestion, label = in_words(row["suggestion"]), in_words(row["label"])
        source = document["suggestions"] if suggestion else ""
        yield row["record"], row["score"], row["kind"], suggestion, label, row["split"], source


def write_audit_page(path: Path, document: Mapping[str, Any], shown: Sequence[Shown]) -> None:
    entries = document["records"]
    write_page(
        path,
        "audit",
        runs=", ".join(map(str, document["runs"])),
        ranked=len(entries),
        held_out=sum(entry["held_out"] for entry in entries),
        unranked=len(document["unranked"]),
        suspects=document["suspects"],
        kinds=suspects_by_kind(document),
        in_pairs=any(len(pictures) > 1 for _, pictures in shown),
        cards=[
            {
                **entry,
                "is_suspect": entry["score"] >= SUSPECT,
                "label": in_words(entry["label"]),
                "suggestion": in_words(entry["suggestion"]),
                "pictures": {caption: inline(picture) for caption, picture in pictures.items()},
            }
            for entry, pictures in shown
        ],
    )
