"""Why no reading explains a path: the one cause that is likeliest, and what to type next."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from framework.core.errors import DataError, join_truncated
from framework.core.shell import override
from framework.io.paths import children, name_under, walk
from framework.io.text import read_start
from framework.sources.auto.accounting import describe_files
from framework.sources.auto.candidates import Candidate
from framework.sources.auto.label_holders import holds_only_names, images_named_in
from framework.sources.formats.image_folder import ImageFolder
from framework.sources.formats.pairs.source import PairedFolders
from framework.sources.layout import vocabulary
from framework.sources.layout.file_kinds import CLUTTER, IMAGE, PER_IMAGE, PER_SET, UNSUPPORTED, is_unknown, kind_of
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.guesses import AmbiguousError

FilesByKind = dict[str, list[Path]]
_SNIFFED = 40  # files of one suffix in one folder
HOW_TO_LABEL = (
    "To classify, put each class in a folder, or write a CSV with each image's file name and its label.\n"
    "  To find objects, label some 30 images in a tool such as Label Studio or CVAT, as docs/tutorial.md shows."
)
_LAYOUTS = "docs/data.md lists the layouts."


def files_by_kind(path: Path) -> FilesByKind:
    """Beyond the first few, a folder's files of one suffix are taken to be of their commonest kind."""
    files = defaultdict[str, list[Path]](list)
    sniffed = defaultdict[tuple[Path, str], list[str]](list)
    for file in walk(path):
        kinds = sniffed[file.parent, file.suffix]
        if len(kinds) < _SNIFFED:
            kinds.append(kind_of(file))
            files[kinds[-1]].append(file)
        else:
            files[max(dict.fromkeys(kinds), key=kinds.count)].append(file)
    files.pop(CLUTTER, None)
    # Any table of numbers looks like YOLO's text. A few that are named after no image are not that.
    texts, images = [file for file in files.get("YOLO", []) if file.suffix == ".txt"], files.get(IMAGE, [])
    if texts == files.get("YOLO") and 10 * len(texts) < len(images):
        by_stem = FilesByStem([path], images)
        if not any(map(by_stem.named, texts)):
            files[".txt"] += files.pop("YOLO")
    return dict(files)


def refusal(path: Path, candidates: list[Candidate]) -> DataError:
    """A format that no reader takes is named alone, since the other readers' troubles follow from it."""
    files = files_by_kind(path)
    if causes := _unread_label_formats(path, files, candidates):
        return DataError(*causes)
    # Folders that lack only the user's word to be classes are likelier than pairs that do not work out.
    doubted = [candidate for candidate in candidates if candidate.is_only_doubted]
    if doubted:
        candidates = [one for one in candidates if not (one.error and _goes_by_names_alone(one))]
    if all(_goes_by_names_alone(one) and not isinstance(one.error, AmbiguousError) for one in candidates):
        if causes := _unread_containers(path, files) or list(_home_made_labels(path, files)):
            return DataError(*causes, *_ways_to_insist(path, doubted))
        if all(len(candidate.labels) == 1 for candidate in candidates):
            return _no_labels(path, files)
    best = candidates[0]
    if isinstance(best.error, AmbiguousError):
        asking = [candidate for candidate in candidates if isinstance(candidate.error, AmbiguousError)]
        questions = [f"With {_overrides(path, candidate)}: {candidate.error}" for candidate in asking]
        return DataError(f"{path} can be read in several ways.", *questions)
    return DataError(
        f"no reading explains the files. The likeliest is {_overrides(path, best)}:",
        *best.failures[:3],
        *_ways_to_insist(path, list(filter(_has_read_label_files, candidates)) or [best]),
        _LAYOUTS,
    )


def _overrides(path: Path, candidate: Candidate) -> str:
    return f"data={candidate.name} {override('data.root', path)}"


def _has_read_label_files(candidate: Candidate) -> bool:
    return bool(candidate.labels) and not _goes_by_names_alone(candidate)


def _goes_by_names_alone(candidate: Candidate) -> bool:
    return isinstance(candidate.source, ImageFolder | PairedFolders)


def _ways_to_insist(path: Path, candidates: list[Candidate]) -> Iterator[str]:
    """The overrides under which `check` goes on."""
    for candidate in candidates:
        if candidate.is_hopeless:
            continue
        actions = [f"validate.{code}.action=warn" for code in candidate.finding_codes]
        overrides = " ".join([_overrides(path, candidate), *actions])
        yield f"To read it as {candidate.name} regardless, set {overrides}"


def _unread_label_formats(path: Path, files: FilesByKind, candidates: list[Candidate]) -> list[str]:
    """Where a reader has read labels, its own trouble comes first, unless it had far fewer files to read."""
    kinds = [kind for kind in files if kind in PER_IMAGE | PER_SET]
    unread = [kind for kind in kinds if kind in UNSUPPORTED]
    if any(map(_has_read_label_files, candidates)):
        readable = sum(len(files[kind]) for kind in kinds if kind not in unread)
        unread = [kind for kind in unread if len(files[kind]) > 2 * readable]
    return [_cannot_be_read(path, kind, files) for kind in unread]


def _unread_containers(path: Path, files: FilesByKind) -> list[str]:
    """A video or an archive beside many images is not what the data is made of."""
    kinds = [kind for kind in UNSUPPORTED if kind in files]
    may_hold_labels = [kind for kind in kinds if UNSUPPORTED[kind].holds != "pictures"]
    outnumber_images = [kind for kind in kinds if len(files[kind]) >= len(files.get(IMAGE, []))]
    named_as_labels = [kind for kind in kinds if any(vocabulary.is_label_name(file.stem) for file in files[kind])]
    return [_cannot_be_read(path, kind, files) for kind in may_hold_labels or outnumber_images or named_as_labels]


def _cannot_be_read(path: Path, kind: str, files: FilesByKind) -> str:
    return f"{describe_files(path, kind, files[kind])} cannot be read. {UNSUPPORTED[kind].advice}"


def _home_made_labels(path: Path, files: FilesByKind) -> Iterator[str]:
    """Files of no known format that go with images, by their own names or by the names in them."""
    images = FilesByStem([path], files.get(IMAGE, []))
    for kind in filter(is_unknown, files):
        holders = [file for file in files[kind] if images.closest(file) or _labels_images(file, images)]
        if not holders:
            continue
        text = read_start(holders[0])
        held = "keypoints" if re.search(r"(?i)key_?points?|landmarks?|joints", text) else "labels"
        yield f"{describe_files(path, kind, holders)} cannot be read: the {held} are in no format that Interlock knows."
        if text.strip():
            yield f"{name_under(path, holders[0])} begins: {' '.join(text.split())[:70]!r}"
        yield f"Write them as COCO, or as a CSV with a column of file names. {_LAYOUTS}"
        return


def _labels_images(file: Path, images: FilesByStem) -> bool:
    text = read_start(file)
    return not holds_only_names(text.replace(",", " ")) and len(images_named_in(text, images)) > 1


def _no_labels(path: Path, files: FilesByKind) -> DataError:
    held = [describe_files(path, kind, alike) for kind, alike in files.items()]
    if IMAGE in files:
        problem = f"{path} has no labels that Interlock can match to its images. It holds {join_truncated(held, 6)}."
        return DataError(problem, HOW_TO_LABEL, _LAYOUTS)
    problem = f"{path} is in no format that Interlock knows."
    if path.is_dir():
        problem += f" It holds {join_truncated(held or [entry.name for entry in children(path)], 6) or 'nothing'}."
    return DataError(problem, f"For a label file, try the folder that holds it and its images. {_LAYOUTS}")
