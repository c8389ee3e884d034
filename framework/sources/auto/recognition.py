"""Which reader explains a path best. Every one that finds its own kind of file there is tried in full."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from framework.core.console import count, say, silenced
from framework.core.errors import DataError, InterlockError, join_truncated
from framework.core.schema import NOT_CONFIG
from framework.io.paths import children, name_under, walk
from framework.sources.auto import plausibility
from framework.sources.auto.accounting import Account, describe_files
from framework.sources.auto.reading import Reading
from framework.sources.base import NothingFoundError, Record, Source
from framework.sources.formats.arrays.hdf5 import Hdf5
from framework.sources.formats.arrays.idx import Idx
from framework.sources.formats.arrays.numpy_files import Numpy
from framework.sources.formats.bosch import Bosch
from framework.sources.formats.coco import Coco
from framework.sources.formats.image_folder import ImageFolder
from framework.sources.formats.kitti import Kitti
from framework.sources.formats.label_studio import LabelStudio
from framework.sources.formats.labelme import LabelMe
from framework.sources.formats.pairs.source import PairedFolders
from framework.sources.formats.tables.csv import Csv, HuggingFace, Parquet
from framework.sources.formats.tfrecords.general import Tfrecord
from framework.sources.formats.tfrecords.od import OdTfrecord
from framework.sources.formats.via import Via
from framework.sources.formats.voc import Voc
from framework.sources.formats.yolo.source import Yolo
from framework.sources.layout.file_kinds import CLUTTER, IMAGE, TABLE, UNSUPPORTED, is_image, kind_of
from framework.sources.layout.split_words import split_named
from framework.sources.ledger import REFUSING

# By its name under `data=`, each reader with the kinds of file that call for it. A tie goes to the earlier.
READERS: dict[str, tuple[type[Source], tuple[str, ...]]] = {
    "bosch": (Bosch, ("Bosch",)),
    "coco": (Coco, ("COCO",)),
    "voc": (Voc, ("VOC",)),
    "yolo": (Yolo, ("YOLO",)),
    "labelme": (LabelMe, ("LabelMe",)),
    "via": (Via, ("VIA",)),
    "label_studio": (LabelStudio, ("Label Studio",)),
    "kitti": (Kitti, ("KITTI",)),
    "huggingface": (HuggingFace, (TABLE,)),
    "csv": (Csv, (TABLE,)),
    "parquet": (Parquet, ("Parquet",)),
    "paired_folders": (PairedFolders, (IMAGE,)),
    "image_folder": (ImageFolder, (IMAGE, "archive")),
    "tfrecord": (Tfrecord, ("TFRecord",)),
    "od_tfrecord": (OdTfrecord, ("TFRecord",)),
    "hdf5": (Hdf5, ("HDF5",)),
    "numpy": (Numpy, ("NumPy",)),
    "idx": (Idx, ("idx",)),
}
PATIENCE = 9.0  # seconds of counting the records within containers, after which the counts are lower bounds
_SNIFFED = 40  # files of one suffix in one folder
_KEPT = 4096  # records, as samples
_JUDGES = (plausibility.single_class, plausibility.names_like_roles, plausibility.class_per_record)


@dataclasses.dataclass
class Candidate:
    """One reader's attempt."""

    name: str
    source: Source  # resolved, if it got that far
    reader: Source | None = None  # what does the reading
    splits: dict[str, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))
    labels: Counter[str] = dataclasses.field(default_factory=Counter)
    samples: list[Record] = dataclasses.field(default_factory=list)  # spread evenly, since files are often sorted
    unreadable: int = 0  # records
    complete: bool = True
    account: Account = dataclasses.field(default_factory=Account)
    failures: list[str] = dataclasses.field(default_factory=list)  # why it does not explain the data
    notes: list[str] = dataclasses.field(default_factory=list)
    error: InterlockError | None = None  # what stopped it

    @property
    def explains(self) -> bool:
        return not self.failures

    @property
    def task(self) -> str | None:
        return self.reader.contents().task if self.reader else None

    @property
    def records(self) -> int:
        return sum(counts["records"] for counts in self.splits.values())


def rank(path: Path, kinds: tuple[str, ...] = (), settings: Mapping[str, Any] | None = None) -> list[Candidate]:
    """The best first. `kinds` are those of the task at hand, and `settings` the user's own, for every reader."""
    files = files_by_kind(path)
    candidates = []
    for name, (reader, wanted) in READERS.items():
        if files.keys() & set(wanted) and (path.is_dir() or IMAGE not in files):
            source = reader(root=str(path), **settings or {}).for_task(kinds)
            with silenced():
                candidates.append(_attempt(name, source, files.get(IMAGE, [])))
    candidates = [one for one in candidates if not isinstance(one.error, NothingFoundError)]
    return sorted(candidates, key=lambda candidate: _merit(candidate, kinds), reverse=True)


def _merit(candidate: Candidate, kinds: tuple[str, ...]) -> tuple[int, ...]:
    if not candidate.explains:
        # A reader of label files that fails is likelier than one that ignores them.
        read = candidate.labels.total() + candidate.records - candidate.unreadable
        return 0, candidate.name != "image_folder", read
    account, has_names = candidate.account, not all(map(str.isdecimal, candidate.labels)) or not candidate.labels
    return 1, not kinds or candidate.task in kinds, -account.unused_images, has_names, account.used


def files_by_kind(path: Path) -> dict[str, list[Path]]:
    """Beyond the first few, a folder's files of one suffix are taken to be of one kind."""
    kinds, seen = defaultdict[str, list[Path]](list), defaultdict[tuple[Path, str], list[str]](list)
    for file in walk(path):
        before = seen[file.parent, file.suffix]
        before += [kind_of(file)] if len(before) < _SNIFFED else []
        kinds[before[-1] if len(before) < _SNIFFED else max(before, key=before.count)].append(file)
    kinds.pop(CLUTTER, None)
    return kinds


def refusal(path: Path, candidates: list[Candidate]) -> DataError:
    """Why the likeliest reader failed, or what is there that no reader takes."""
    files = files_by_kind(path)
    foreign = [
        f"{describe_files(path, kind, files[kind])} cannot be read. {UNSUPPORTED[kind]}"
        for kind in UNSUPPORTED
        if kind in files
    ]
    advice = "docs/data.md lists the layouts. To insist on a reading, name it, as in data=voc."
    if candidates:
        best = candidates[0]
        return DataError(
            f"no reading explains {path}. The likeliest is data={best.name}:", *best.failures[:3], *foreign, advice
        )
    held = join_truncated(
        (describe_files(path, kind, own) for kind, own in files.items() if kind not in UNSUPPORTED), 4
    )
    held = held or (
        "" if foreign or path.is_file() else join_truncated((entry.name for entry in children(path)), 8) or "nothing"
    )
    return DataError(
        f"{path} is in no format that Interlock knows." + (f" It holds {held}." if held and path.is_dir() else ""),
        *foreign,
        "For a label file, try the folder that holds it and its images. docs/data.md lists the layouts.",
    )


def _attempt(name: str, source: Source, images: list[Path]) -> Candidate:
    candidate = Candidate(name, source)
    try:
        candidate.source = source.resolve()
        reader = candidate.source.underlying()
        reading = Reading(reader)
        faulty = _count(candidate, reading)
        candidate.reader, candidate.account = reader, reading.account()
    except InterlockError as error:
        return Candidate(name, source, failures=[str(error)], error=error)
    for remark in candidate.account.remarks:
        (candidate.failures if remark.code in REFUSING else candidate.notes).append(remark.message)
    candidate.failures += _doubts(candidate, reading, faulty, images)
    candidate.unreadable = len(faulty)
    if missing := reading.missing:
        candidate.notes.append(f"a file is missing for {count(len(missing), 'record')}, such as {missing[0]}")
    if 0 < 2 * len(faulty) <= candidate.records:
        candidate.notes.append(f"{count(len(faulty), 'record')} cannot be read. {faulty[0]}")
    return candidate


def _count(candidate: Candidate, reading: Reading) -> list[str]:
    """Returns what is wrong with each record that cannot be read."""
    ids, faulty, stride, deadline = reading.source.contents().class_ids, [], 1, time.monotonic() + PATIENCE
    for number, record in enumerate(reading.records(skim=True)):
        candidate.splits[record.split].update(records=1, boxes=len(record.boxes))
        own = [label for label in (record.label, *record.object_labels(), *record.tags) if label is not None]
        candidate.labels.update(str(ids.get(label, label) if isinstance(label, int) else label) for label in own)
        faulty += [f"{record.name}: {record.problem}"] if record.problem else []
        candidate.samples += [record] if number % stride == 0 else []
        if len(candidate.samples) > _KEPT:
            candidate.samples, stride = candidate.samples[::2], stride * 2
        if time.monotonic() > deadline and record.files and not is_image(record.files[0]):
            candidate.complete = False
            break
    return faulty


def _doubts(candidate: Candidate, reading: Reading, faulty: list[str], images: list[Path]) -> Iterator[str]:
    records, task, folder = candidate.records, candidate.task, reading.source.folder
    if not records:
        yield "it finds no records"
    elif 2 * len(faulty) > records:
        yield f"{len(faulty):,} of {count(records, 'record')} cannot be read. {faulty[0]}"
    elif len(reading.missing) + len(faulty) == records:
        yield f"none of the images that the labels name is there, such as {reading.missing[0]}"
    elif candidate.complete and task in ("detection", "classification", "multilabel") and not candidate.labels:
        yield "it finds no label of any class"
    elif candidate.complete:
        # An unlabelled test folder may well be the larger part.
        expected = sum(split_named(name_under(folder, image.parent)) != "test" for image in images)
        if 10 * records < expected - len(reading.source.ledger.left_out):
            yield f"it has {count(records, 'record')}, beside {count(len(images), 'image')}"
    if candidate.complete and task == "classification":
        yield from filter(None, (judge(candidate.labels) for judge in _JUDGES))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoDetect(Source):
    """Whichever reader explains the data, as `interlock inspect` ranks them. The saved config holds the answer."""

    kinds: tuple[str, ...] = dataclasses.field(default=(), metadata=NOT_CONFIG)

    def for_task(self, kinds: tuple[str, ...]) -> "AutoDetect":
        return dataclasses.replace(self, kinds=kinds)

    def resolve(self) -> Any:
        defaults = Source().shared_settings()
        own = {
            name: value for name, value in self.shared_settings().items() if value != defaults[name] and name != "root"
        }
        candidates = rank(self.path, self.kinds, own)
        if not (candidates and candidates[0].explains):
            raise refusal(self.path, candidates)
        best, *others = candidates
        rivals = join_truncated(f"data={other.name}" for other in others if other.explains)
        say(f"data: read as data={best.name}" + (f"; {rivals} would do too." if rivals else "."))
        return best.source.resolve()
