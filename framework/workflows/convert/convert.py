"""The conversion itself. The copy appears whole, and only once its reader has found in it what was written."""

import dataclasses
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from framework.checks import OutlineMissing
from framework.core.boxes import areas
from framework.core.console import progress, silenced, warn
from framework.core.errors import ConfigError, DataError, RecordError, join_truncated
from framework.core.ranges import BYTE
from framework.core.shell import override
from framework.index.catalog.objects import Ignored
from framework.index.dataset import ALL, DatasetIndex
from framework.index.labels.classes import Classes
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.sources import Contents, Source
from framework.sources.auto.reading import Reading
from framework.sources.auto.recognition import READERS
from framework.sources.base import IGNORED_CLASS, Label
from framework.sources.drafts import write_draft_list
from framework.sources.layout.split_words import split_named
from framework.sources.shapes import dropped_shapes, unused_shapes
from framework.workflows.convert import writers
from framework.workflows.convert.changes import FILE, Changes
from framework.workflows.convert.items import Item, Items, Names
from framework.workflows.convert.label_studio import write_label_studio
from framework.workflows.convert.suggestions import applied, read_rows

_USUAL_SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True)
class Format:
    write: Callable[[Path, Iterable[Item], Items], None]
    kinds: tuple[str, ...] = ("detection",)
    other_splits: Callable[[str], bool] = lambda _: False  # whether it can hold one of this name
    crowds: bool = True
    any_image: bool = True
    keeps: tuple[str, ...] = ()  # of the details in `_note_losses`
    shapes: Literal["all", "one", "none"] = "none"  # of outlines, keypoints and corners
    lists_drafts: bool = True  # beside the mark in its own files, if it has a place for one


def _as_a_folder(split: str) -> bool:
    return split_named(split) is None and Names().take(split) == split


DATA_FORMATS = {
    "coco": Format(writers.write_coco, keeps=("groups", "crowd", "area"), shapes="all"),
    "yolo": Format(writers.write_yolo, crowds=False, shapes="one"),
    "voc": Format(writers.write_voc, other_splits="unlisted".__eq__, keeps=("difficult",)),
    "od_tfrecord": Format(
        writers.write_od_tfrecord, any_image=False, keeps=("groups", "crowd", "difficult"), lists_drafts=False
    ),
    "image_folder": Format(writers.write_image_folder, ("classification",), _as_a_folder),
    "paired_folders": Format(writers.write_paired_folders, ("segmentation", "regression"), _as_a_folder),
    "label_studio": Format(
        write_label_studio,
        ("detection", "classification", "multilabel"),
        crowds=False,
        any_image=False,
        keeps=("groups",),
        shapes="one",
        lists_drafts=False,
    ),
}


def convert(plan: Plan, name: str | None, out: Path, audit: Path | None = None) -> dict[str, Any]:
    """Without a `name`, the format is the data's own. `audit` is a table of suggestions to apply."""
    refuse_used_folder(out)
    rows = read_rows(audit) if audit else []
    resolved, changes = ResolvedPlan.of(_keeping_plain_boxes(plan)), Changes()
    index = resolved.index
    name = name or _format_of(index)
    refuse_misfits(index.contents, name)
    for source in (part.read.declared for part in index.sets.values() or [index]):
        refuse_writing_into([*([source.path] if source.root else []), *source.watched()], out)
    resolved.findings.about_scoring(ALL).refuse_errors("`interlock check` with the same overrides shows every finding.")
    changes.add_repairs(resolved.findings)
    return write_copy(applied(audit, rows, index, changes) if audit else index, name, out, changes)


def write_copy(index: DatasetIndex, name: str, out: Path, changes: Changes) -> dict[str, Any]:
    """What `out` already holds stays beside the copy."""
    target = DATA_FORMATS[name]
    records, items = _records(index, name, changes), Items(index, changes, target.crowds, target.any_image)
    _note_losses(items, records, name)
    written: dict[str, Counter[str]] = {}
    used: set[int] = set()  # classes
    drafts: list[str] = []

    def counted() -> Iterator[Item]:
        for item in progress("convert", items.of(records), total=len(records)):
            written.setdefault(item.split, Counter()).update(records=1, boxes=len(item.boxes))
            used.update([item.label, *item.tags, *item.classes.tolist()])
            if item.model_labelled:
                drafts.append(item.file_name)
            yield item

    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=out.resolve().parent) as scratch:
        draft = Path(scratch).resolve() / "copy"
        draft.mkdir()
        try:
            target.write(draft, counted(), items)
        except RecordError as error:
            raise DataError(f"a record cannot be read: {error}.", "`interlock check` names it.") from None
        changes.write(draft)
        if drafts and target.lists_drafts:
            write_draft_list(draft, drafts)
        reader, labels = _read_back(name, draft, written)
        overrides = [f"data={name}", override("data.root", out), *_further_settings(reader, items)]
        overrides += _class_settings(name, reader, labels, used, items)
        _move(draft, out.resolve())
    return {
        "format": name,
        "out": out,
        "overrides": " ".join(overrides),
        "splits": written,
        "model_labelled": len(drafts),
        "changelog": out / FILE,
        "counts": changes.counts(),
        "changes": [change._asdict() for change in changes],
    }


def _keeping_plain_boxes(plan: Plan) -> Plan:
    """Training on masks ignores an object that has only a box. A copy can hold it."""
    checks = {code: check for code, check in plan.validate.items() if check != OutlineMissing()}
    return dataclasses.replace(plan, validate=checks)


def _format_of(index: DatasetIndex) -> str:
    for name in DATA_FORMATS:
        if type(index.read.declared) is READERS[name][0]:
            return name
    raise ConfigError("the data's own format cannot be written.", _fitting_formats(index.contents.task))


def _fitting_formats(kind: str) -> str:
    fitting = [name for name, target in DATA_FORMATS.items() if kind in target.kinds]
    return f"Use --format {' or '.join(fitting)}" if fitting else "No format here holds that."


def refuse_used_folder(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is not an empty folder, and a data set overwrites nothing.", "Choose another --out.")


def refuse_misfits(contents: Contents, name: str) -> None:
    kind, inputs = contents.task, len(contents.inputs)
    if kind not in DATA_FORMATS[name].kinds:
        raise ConfigError(
            f"{name} holds {' or '.join(DATA_FORMATS[name].kinds)} data, but this is {kind} data.",
            _fitting_formats(kind),
            "To paint outlines as masks, add +recipe=unet" if (name, kind) == ("paired_folders", "detection") else "",
        )
    if inputs > 1 and name != "paired_folders":
        raise ConfigError(f"{name} has one image for each record, and this data has {inputs}.", "Choose one of them.")


def refuse_writing_into(homes: Iterable[Path], out: Path) -> None:
    for home in homes:
        if home.is_dir() and out.resolve().is_relative_to(home.resolve()):
            raise ConfigError(
                f"{out} lies within the data at {home}, which would then hold every record twice.",
                "Choose an --out beside it.",
            )


def _move(draft: Path, out: Path) -> None:
    if out.exists() and any(out.iterdir()):
        for part in draft.iterdir():
            part.rename(out / part.name)
    else:
        draft.replace(out)


def _note_losses(items: Items, records: np.ndarray, name: str) -> None:
    """What bears on splits or scores, and the format cannot say."""
    index, changes = items.index, items.changes
    objects, target = index.objects, DATA_FORMATS[name]
    boxes = objects.kept & np.isin(objects.records, records)
    regions = objects.ignored[boxes & target.crowds]  # without those, each box is noted as it is dropped
    with np.errstate(invalid="ignore"):
        has_area = boxes & (np.abs(objects.areas - areas(objects.boxes)) > 0.01 * objects.areas)
    is_hidden = (objects.keypoints.values[:, 2] == 1) & boxes[objects.keypoints.value_rows()]
    losses = {
        "groups": (index.catalog.groups[records], "records lose their groups, so new splits or folds may divide those"),
        "crowd": (regions == Ignored.CROWD, "crowds are now difficult objects"),
        "difficult": (regions & Ignored.DIFFICULT, "difficult objects are now crowds, which excuse what lies in them"),
        "dont_care": (regions & Ignored.DONT_CARE, "regions of no class are now ignored for one class only"),
        "hidden": (is_hidden & (name == "label_studio"), "hidden keypoints are now visible ones"),
        "area": (has_area, "objects lose their stated area, so scores by size go by their boxes"),
    }
    for code, (affected, what) in losses.items():
        if affected.any() and code not in target.keeps:
            changes.add(None, code, "drop", f"{np.count_nonzero(affected):,} {what}")
    counts = {} if target.shapes == "all" else objects.shape_counts(boxes)
    for column, number in unused_shapes(counts, [items.main_shape] if target.shapes == "one" else []).items():
        changes.add(None, column, "drop", dropped_shapes({column: number}))


def _records(index: DatasetIndex, name: str, changes: Changes) -> np.ndarray:
    """Split by split."""
    kept = []
    for split in index.split_names:
        own = index.indices(split)
        if split in _USUAL_SPLITS or DATA_FORMATS[name].other_splits(split):
            kept += own.tolist()
        elif len(own):
            warn(f"{name} cannot hold the split {split}, so its {len(own):,} are left out. data.splits can rename it.")
            for record in own.tolist():
                changes.add(index.names[record], "split", "drop", f"{name} cannot hold the split {split}")
    if not kept:
        raise DataError("no record is left to write.", "`interlock check` says what became of them.")
    for record in kept:
        if index.split_of(record) != index.catalog.notes["splits"][index.catalog.splits[record]]:
            changes.add(index.names[record], "split", "move", f"it is in {index.split_of(record)}, as for training")
    return np.array(kept)


def _read_back(name: str, folder: Path, written: dict[str, Counter[str]]) -> tuple[Source, Counter[Label]]:
    """The copy's reader, and the labels that it finds."""
    found: dict[str, Counter[str]] = {}
    labels: Counter[Label] = Counter()
    with silenced():
        reader = READERS[name][0](root=str(folder)).resolve()
        for record in Reading(reader).records(skim=True):
            found.setdefault(record.split, Counter()).update(records=not record.problem, boxes=len(record.boxes))
            labels.update([*record.box_labels, *record.tags] if record.label is None else [record.label])
    is_whole = [sum(found.values(), Counter[str]())] == list(written.values())  # a lone split may read as others
    if found != written and not is_whole:
        wrote, read = (
            join_truncated(f"{split} {dict(own)}" for split, own in both.items()) for both in (written, found)
        )
        raise DataError(
            f"as {name}, this data would not read back as it is: written were {wrote}, but read are {read}.",
            "Nothing was kept. A name of a file, class or split may mean something to that reader: try another format.",
        )
    return reader, labels


def _class_settings(name: str, reader: Source, labels: Counter[Label], used: set[int], items: Items) -> list[str]:
    """None are needed, unless the reader would merge two classes or miss the table of their names."""
    names = items.index.classes.names
    with silenced():
        contents = reader.contents()
    if items.index.masks:
        read = tuple(contents.class_ids.values()) or tuple(map(str, items.mask_values))
        if tuple(one for one in read if one != IGNORED_CLASS) == names:
            return []
        return [override("data.classes", names), override("data.mask_values", items.mask_values)]
    wanted = {names[number] for number in used if number >= 0}
    for stated in (reader.classes, names):
        classes = Classes.of(dataclasses.replace(reader, classes=stated), contents, labels)
        if set(map(classes.name_of, labels)) == wanted:
            return [] if stated == "auto" else [override("data.classes", names)]
    raise DataError(
        f"as {name}, the classes {join_truncated(map(repr, sorted(wanted)), 10)} would not keep their names.",
        "Nothing was kept. Try another format, or give them plainer names in data.rename.",
    )


def _further_settings(reader: Source, items: Items) -> Iterator[str]:
    """What no file of the format can say."""
    index = items.index
    if reader.contents().task != index.contents.task:
        yield f"data.task={index.contents.task}"
    if items.has_void and reader.mask_ignore != items.void:
        yield f"data.mask_ignore={items.void}"
    if index.range != BYTE or index.fields[0].dtype != "uint8":
        yield shlex.quote("data.range=[{:g},{:g}]".format(*index.range))
    layout = reader.contents().keypoints
    if layout and index.keypoints.mirrored and not layout.mirrored:
        yield override("data.flip_idx", index.keypoints.mirrored)
    if (channels := index.read.declared.channels) != "auto":
        yield f"data.channels={channels}"
