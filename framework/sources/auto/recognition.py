"""Which reader explains a path best. Every one that finds its own kind of file there is tried in full."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from framework.core.capabilities import Capability, declares
from framework.core.console import silenced
from framework.core.errors import join_truncated
from framework.core.schema import NOT_CONFIG
from framework.sources.auto.candidates import Candidate, attempt
from framework.sources.auto.refusal import files_by_kind, refusal
from framework.sources.base import NothingFoundError, Source
from framework.sources.formats.arrays.hdf5 import Hdf5
from framework.sources.formats.arrays.idx import Idx
from framework.sources.formats.arrays.numpy_files import Numpy
from framework.sources.formats.bosch import Bosch
from framework.sources.formats.coco import Coco
from framework.sources.formats.cvat.source import Cvat
from framework.sources.formats.deeplabcut import DeepLabCut
from framework.sources.formats.dota import Dota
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
from framework.sources.layout.file_kinds import IMAGE, TABLE
from framework.sources.layout.guesses import guess
from framework.sources.layout.splitting import UNLISTED
from framework.sources.shapes import DRAWN

# By its name under `data=`, each reader with the kinds of file that call for it. Of two that read the same, the
# earlier is chosen.
READERS: dict[str, tuple[type[Source], tuple[str, ...]]] = {
    "bosch": (Bosch, ("Bosch",)),
    "coco": (Coco, ("COCO",)),
    "voc": (Voc, ("VOC",)),
    "yolo": (Yolo, ("YOLO",)),
    "labelme": (LabelMe, ("LabelMe",)),
    "via": (Via, ("VIA",)),
    "label_studio": (LabelStudio, ("Label Studio",)),
    "cvat": (Cvat, ("CVAT XML",)),
    "dota": (Dota, ("DOTA",)),
    "deeplabcut": (DeepLabCut, ("DeepLabCut",)),
    "kitti": (Kitti, ("KITTI",)),
    "huggingface": (HuggingFace, (TABLE,)),
    "csv": (Csv, (TABLE, "DeepLabCut")),
    "parquet": (Parquet, ("Parquet",)),
    "paired_folders": (PairedFolders, (IMAGE,)),
    "image_folder": (ImageFolder, (IMAGE, "archive")),
    "tfrecord": (Tfrecord, ("TFRecord",)),
    "od_tfrecord": (OdTfrecord, ("TFRecord",)),
    "hdf5": (Hdf5, ("HDF5",)),
    "numpy": (Numpy, ("NumPy",)),
    "idx": (Idx, ("idx",)),
}


class _Merit(NamedTuple):
    """Compared in this order."""

    explains: bool
    suits_task: bool = False
    knows_classes: bool = False  # numbered masks do not, and often lie beside labels that do
    images_left: int = 0  # negated
    names_classes: bool = False
    has_splits: bool = False
    has_shapes: bool = False  # where no task is given yet
    reads_label_files: bool = False
    amount_read: int = 0


def rank(path: Path, kinds: tuple[str, ...] = (), settings: Mapping[str, Any] | None = None) -> list[Candidate]:
    """The best first. `kinds` are those of the task at hand, and `settings` the user's own, for every reader."""
    files = files_by_kind(path)
    if path.is_file() and IMAGE in files:
        return []
    candidates = []
    for name, (reader, wanted) in READERS.items():
        if files.keys() & set(wanted):
            source = reader(root=str(path), **settings or {}).for_task(kinds)
            with silenced():
                candidates.append(attempt(name, source, files.get(IMAGE, [])))
    candidates = [candidate for candidate in candidates if not isinstance(candidate.error, NothingFoundError)]
    candidates.sort(key=lambda candidate: _merit(candidate, kinds), reverse=True)
    _refuse_tie(candidates, kinds)
    return candidates


def _merit(candidate: Candidate, kinds: tuple[str, ...]) -> _Merit:
    if not candidate.explains:
        # A reader of label files that fails is likelier than one that ignores them.
        read = candidate.labels.total() + candidate.records - len(candidate.unreadable)
        return _Merit(False, reads_label_files=candidate.name != "image_folder", amount_read=read)
    return _Merit(
        True,
        suits_task=(not kinds or candidate.task in kinds)
        and all(candidate.shapes[kind] for kind in DRAWN.keys() & kinds),
        knows_classes=(candidate.name, candidate.task) != ("paired_folders", "detection"),
        images_left=-candidate.account.unused_images,
        names_classes=not candidate.labels or not all(map(str.isdecimal, candidate.labels)),
        has_splits=len(candidate.splits.keys() - {UNLISTED}) > 1,
        has_shapes=not kinds and candidate.shape is not None,
        amount_read=candidate.account.used,
    )


def _refuse_tie(ranked: list[Candidate], kinds: tuple[str, ...]) -> None:
    """Two sets of label files that explain the images equally well, and that say different things."""
    if not ranked or not ranked[0].explains:
        return
    best = ranked[0]

    def by_labels(candidate: Candidate) -> _Merit:
        """Splits and shapes choose only among readings of the same labels."""
        return _merit(candidate, kinds)._replace(has_splits=False, has_shapes=False)

    rivals = [
        other
        for other in ranked[1:]
        if by_labels(other) >= by_labels(best)
        and set(READERS[other.name][1]).isdisjoint(READERS[best.name][1])
        and sorted(other.labels.values()) != sorted(best.labels.values())
    ]
    if not rivals:
        return
    options = " and ".join(f"data={tied.name} ({tied.labels.total():,} labels)" for tied in (best, *rivals))
    for candidate in ranked:
        if candidate.explains:
            candidate.failures.append(f"{options} explain the images equally well, and their labels differ")


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoDetect(Source):
    """Whichever reader explains the data, as `interlock inspect` ranks them. The saved config holds the answer."""

    kinds: tuple[str, ...] = dataclasses.field(default=(), metadata=NOT_CONFIG)

    def for_task(self, kinds: tuple[str, ...]) -> "AutoDetect":
        return dataclasses.replace(self, kinds=kinds)

    def resolve(self) -> Any:
        defaults = Source().shared_settings()
        settings = {name: value for name, value in self.shared_settings().items() if value != defaults[name]}
        settings.pop("root", None)
        candidates = rank(self.path, self.kinds, settings)
        if not (candidates and candidates[0].explains):
            raise refusal(self.path, candidates)
        best, *others = candidates
        evidence = "the files fit that format"
        if rivals := join_truncated(f"data={other.name}" for other in others if other.explains):
            evidence += f" best; {rivals} would do too"
        guess("data", best.name, evidence)
        for made in best.guesses:  # its source is resolved already, and will not guess again
            guess(made.setting, made.value, made.evidence)
        return best.source.resolve()
