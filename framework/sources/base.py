"""What a source is: named records whose labels can be read without their pixels."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from framework.core.boxes import BoxFormat, BoxUnits
from framework.core.errors import DataError, nearest, suggest
from framework.core.keypoints import KeypointLayout
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range
from framework.core.schema import Auto, Count, SettingError, Whole, settings_of
from framework.core.shell import override
from framework.core.urls import holds_credentials, is_remote, scheme_of
from framework.io.paths import children, expanded
from framework.sources.layout.groups import GroupBy
from framework.sources.ledger import Ledger

Label = str | int  # a class's name, or its id in the files
Payload = bytes | np.ndarray  # an encoded image, or pixels as [height, width] or [height, width, channels]
Outline = Sequence[Sequence[float]] | Mapping[str, Any]  # polygons as x, y, x, y, ..., or COCO's run lengths
NativeLoader = Callable[[Tensor, Tensor], dict[str, Tensor]]
IGNORED_CLASS = "__ignore__"  # LabelMe's name for a region of no class


def file_loader(fields: Sequence[str]) -> NativeLoader:
    return lambda files, _row: {field: tf.io.read_file(files[slot]) for slot, field in enumerate(fields)}


class NothingFoundError(DataError):
    """The root holds nothing of a reader's format, as against something that is wrong."""


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """One example's name, whereabouts and labels, exactly as the files give them.

    `boxes` has a row for each object. Each other column of the objects is as long, or empty.
    """

    name: str
    split: str = "train"
    files: tuple[str, ...] = ()  # an image per field, or the one container that holds them all
    row: int = 0  # a row or byte offset within that container
    group: str | None = None  # records of one group are never divided between train and validation
    size: tuple[int, int] | None = None  # height and width, as the labels declare them
    label: Label | None = None
    boxes: Sequence[Sequence[float]] = ()  # in the source's `box_format` and `box_units`
    box_labels: Sequence[Label] = ()
    crowds: Sequence[bool] = ()  # regions that are ignored in training and evaluation
    problem: str | None = None  # why the record cannot be read
    tags: Sequence[Label] = ()  # every class that the image shows, where it may show several or none
    fields: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)  # other labels, as numbers, by name
    outlines: Sequence[Outline | None] = ()  # of each box's object, in the same units
    difficult: Sequence[bool] = ()  # the crowds that are single objects, and excuse only a detection that matches them
    dont_care: Sequence[bool] = ()  # the crowds that excuse detections of every class, whatever their own label
    areas: Sequence[float] = ()  # of each object in pixels, where the labels state it; otherwise NaN
    related: Sequence[tuple[str, str]] = ()  # further groups, each as a column's name and the value in it
    keypoints: Sequence[Sequence[float] | None] = ()  # of each object: x, y and COCO's visibility, for each point
    corners: Sequence[Sequence[float] | None] = ()  # of each rotated box: x, y, four times over
    angles: Sequence[float | None] = ()  # that the corners were worked out from, as the labels state them
    model_labelled: bool = False  # a model drafted the labels, and nobody has checked them

    def object_labels(self) -> list[Label]:
        """Those of the boxes, without the regions of no class."""
        pairs = itertools.zip_longest(self.box_labels, self.dont_care)
        return [label for label, dont_care in pairs if not dont_care and label != IGNORED_CLASS]

    def labels_as_text(self) -> str:
        """For telling whether two records of one image say the same."""
        return repr((self.label, self.boxes, self.box_labels, self.tags, self.fields, self.files[1:]))


@dataclasses.dataclass(frozen=True)
class Contents:
    """What a source's records are made of. Image-to-image tasks add a field named `mask` or `target`."""

    task: str  # detection, classification, multilabel, numbers, segmentation, regression, or a kind of your own
    inputs: tuple[str, ...] = ("image",)
    classes: tuple[str, ...] = ()  # when the files list them; otherwise they are gathered from the labels
    class_ids: Mapping[int, str] = dataclasses.field(default_factory=dict)
    block: int = 1  # neighbouring records that cost one read together
    keypoints: KeypointLayout = KeypointLayout()  # where the files describe them

    @property
    def fields(self) -> tuple[str, ...]:
        return self.inputs + {"segmentation": ("mask",), "regression": ("target",)}.get(self.task, ())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Subclass this with `contents` and `records`, and with `load` unless each field is an image file."""

    root: str | None = None
    """The data's folder or main file: a path, or an `s3://` or `gs://` address."""
    range: Range | Auto = "auto"
    """The pixel range that the source yields."""
    channels: Count | Auto = "auto"
    """1 for grey, 3 for colour."""
    classes: tuple[str, ...] | Auto = "auto"
    """Class names, in the order of the model's outputs."""
    rename: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """New names for the files' classes, as in `{car: vehicle, van: vehicle, misc: null}`. Equal names merge, and null
    drops a class. `classes` then lists the new names."""
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of train to hold out when the data has no validation split."""
    split_seed: Whole = 0
    """Another number holds out other records, or deals other folds. `seed` changes neither."""
    folds: Annotated[int, Field(ge=2)] | None = None
    """Cross-validate: deal the records of train and val into so many folds, by group and class."""
    fold: Whole = 0
    """The fold that is the validation split, counted from 0."""
    box_format: BoxFormat = "xyxy"
    """The meaning of a box's four numbers."""
    box_units: BoxUnits = "pixels"
    """Whether those are pixels, or fractions of the image."""
    label_offset: int = 0
    """Added to each class id in the files."""
    labels_by_position: bool = False
    """Take the label 2 for the third of `classes`, even where another class is named 2, or the files list the classes
    in another order. It changes nothing where the files give ids, or every class is named by a number."""
    group_by: GroupBy = "usual"
    """The columns, keys or arrays whose values keep records on one side of a split, besides a table's `group`.
    `usual` takes all with a usual name, such as `subject_id` or `video`."""
    mask_values: tuple[int, ...] | Auto = "auto"
    """The mask value of each class, in order. A colour is 0xRRGGBB."""
    mask_ignore: int | None = None
    """A mask value that is neither taught nor scored."""
    mask_coding: Literal["stored", "colour"] | Auto = "auto"
    """`stored` reads a palette's indices and grey levels; `colour` reads every mask as the colours that it shows.
    `auto` is `colour` when the two disagree, as they do between palettes."""
    flip_idx: tuple[Whole, ...] | Auto = "auto"
    """What each keypoint becomes in a mirror, counted from 0, as in `[0,2,1]`. `auto` follows the files' own
    `flip_idx`, or else left and right in the points' names. With `[]` no swap is known."""
    bgr_splits: tuple[str, ...] = ()
    """The splits whose colour images are stored as blue, green, red, as OpenCV has them. `[all]` for every split."""
    group_copies: Literal["near", "exact"] | Auto = "auto"
    """What counts as related, for the automatic split and for leaving seen records out of scores. `near` also takes
    re-saved, resized, turned and brightened copies, and clips or augmented copies that file names tell of.
    `auto` is `near`, or `exact` under `validate=none`, which decodes nothing."""
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    """Each split's folder, file, pattern or list of names under the root, as in `{train: a-*, val: b.txt}`."""
    exclude: str | tuple[str, ...] | None = ()
    """Records to leave out: a file with a name on each line, a trimmed audit CSV, or a list. A run saves the names."""

    path_settings: ClassVar[tuple[str, ...]] = ("root",)  # any of them may name a bucket
    keeps_ledger: ClassVar[bool] = False  # it enters the files that it reads in `ledger`, so the rest can be reported

    def __post_init__(self) -> None:
        if self.classes != "auto" and len(set(self.classes)) < len(self.classes):
            raise SettingError("classes names one class twice")
        if any(name is not None and not name.strip() for name in self.common("rename").values()):
            raise SettingError("rename gives a class an empty name. To drop it, write null")
        for key, value in self.locations().items():
            if is_remote(value) and holds_credentials(value):
                raise SettingError(f"{key} holds a credential, which a run would save. Put it in the environment")
        folds, fold = self.common("folds"), self.common("fold")
        if fold and not folds:
            raise SettingError(f"fold={fold} needs the number of folds, as in data.folds={max(fold + 1, 5)}")
        if folds and fold >= folds:
            raise SettingError(f"folds are counted from 0, so with folds={folds}, fold is at most {folds - 1}")

    def for_task(self, kinds: tuple[str, ...]) -> Self:
        """A copy that suits a task of these kinds, for labels that can be read in more than one way.

        The shapes that the task trains on, such as `keypoints`, follow its kinds.
        """
        return self

    def resolve(self) -> Self:
        """A copy with the source's own `auto` settings decided. It goes into the saved config."""
        return dataclasses.replace(self, root=str(self.path)) if self.root else self

    def anchored(self) -> Self:
        """A copy that finds its data from any working folder."""
        is_local = not any(map(is_remote, self.locations().values()))
        return dataclasses.replace(self, root=self.resolve().root) if is_local else self

    def locations(self) -> dict[str, str]:
        """The settings that say where files are, by dotted key."""
        values = {name: getattr(self, name) for name in self.path_settings}
        values |= {f"splits.{split}": value for split, value in self.common("splits").items()}
        return {key: value for key, value in values.items() if value and value != "auto"}

    def relocated(self, locations: Mapping[str, str]) -> Self:
        changes: dict[str, Any] = {key: value for key, value in locations.items() if key in self.path_settings}
        if splits := {key.removeprefix("splits."): value for key, value in locations.items() if key not in changes}:
            changes["splits"] = self.splits | splits
        return dataclasses.replace(self, **changes)

    def contents(self) -> Contents:
        raise NotImplementedError

    def records(self) -> Iterator[Record]:
        raise NotImplementedError

    def skim(self) -> Iterator[Record]:
        """The records for a quick look, without anything that only `load` needs."""
        return self.records()

    def load(self, record: Record) -> Sequence[Payload]:
        """The pixels of each field, in order. Only the record's `name`, `files` and `row` are filled in."""
        return [Path(file).read_bytes() for file in record.files]

    def native_loader(self) -> NativeLoader | None:
        """`load` as TensorFlow ops, from files and row to each field's encoded image or pixels. None if it has none."""
        return file_loader(self.contents().fields) if type(self).load is Source.load else None

    def loads_plain_files(self) -> bool:
        return type(self).native_loader is Source.native_loader and type(self).load is Source.load

    def watched(self) -> list[Path]:
        """Files and folders whose change makes the cached index stale."""
        return [self.path] if self.root else []

    def underlying(self) -> Source:
        """The source that does the reading. Generated and archived data hand over to a reader of plain files."""
        return self

    def record_splits(self) -> dict[str, str]:
        """The `splits` that pick records by their names."""
        return dict(self.common("splits"))

    def common(self, name: str) -> Any:
        """A setting that every source takes. It is the default where a subclass uses that name for one of its own."""
        return getattr(self if settings_of(type(self))[name] is settings_of(Source)[name] else Source(), name)

    def accountable_folder(self) -> Path | None:
        """The folder in which every file must be explained."""
        return self.path if self.path.is_dir() else None

    def shared_settings(self) -> dict[str, Any]:
        """For the source that this one hands over to."""
        return {name: getattr(self, name) for name in settings_of(Source)}

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger()

    @property
    def path(self) -> Path:
        if not self.root:
            raise DataError("data.root is not set.", "Set data.root=PATH to the data's folder or main file.")
        if scheme_of(self.root):
            raise DataError(
                f"data.root is {self.root}, which is no local path.",
                "A run copies s3:// and gs:// roots itself. Copy or mount any other, and set data.root=PATH.",
            )
        path = expanded(self.root).resolve()
        if not path.exists():
            neighbours = [entry.name for entry in children(path.parent)]
            match = nearest(path.name, neighbours)
            raise DataError(
                f"data.root={self.root} does not exist.",
                f"Did you mean {override('data.root', Path(self.root).parent / match)}?" if match else "",
                suggest("", neighbours) or "Set data.root=PATH to the data.",
            )
        return path

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def not_found(self, expected: str, *advice: str) -> DataError:
        held = ", ".join(entry.name for entry in children(self.folder)[:8]) or "nothing"
        return NothingFoundError(
            f"found no {expected} in {self.path}." + (f" It holds {held}." if self.path.is_dir() else ""),
            *advice,
            f"`interlock inspect {shlex.quote(str(self.root))}` shows what is there, and the settings that read it.",
        )
