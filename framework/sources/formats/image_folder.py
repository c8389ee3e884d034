"""A folder per class."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from framework.core.errors import DataError, join_truncated
from framework.io.paths import IMAGE_SUFFIXES, children, fold, name_under, subfolders, walk
from framework.io.tables import Table, unescaped
from framework.io.text import read_start, read_text
from framework.sources.archives import unpacked
from framework.sources.base import Contents, Record, Source
from framework.sources.formats.pairs.looks import are_flat, are_related
from framework.sources.formats.pairs.pairing import find_pairing
from framework.sources.formats.pairs.roles import MOST_FIGURES
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.roles import words_of
from framework.sources.layout.split_words import split_named

CLASS_TABLE, CLASS_TABLE_HEADER = "classes.csv", ["folder", "name"]  # for names that no folder can have
_NO_CLASS = {"unknown", "unlabeled", "unlabelled", "image", "img", "all", "pred", "data"}
_PARTS = {"image", "img", "label", "mask", "annotation", "gt"}
_MASK_WORDS = {"label", "mask", "annotation", "gt", "groundtruth", "seg", "segmentation", "target"}
_MOST_INPUTS = 4  # images of one sample


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolder(Source):
    """`CLASS/*.jpg`, `SPLIT/CLASS/*.jpg` or `CLASS/SPLIT/*.jpg`, plain or zipped."""

    keeps_ledger = True

    def underlying(self) -> Source:
        return dataclasses.replace(self, root=str(unpacked(self.path)))

    def contents(self) -> Contents:
        return Contents("classification")

    def records(self) -> Iterator[Record]:
        root, inner = self.path, defaultdict[str, set[str]](set)
        self.ledger.labels_by_folder = True
        names = self._class_names()
        are_masks = defaultdict[Path, Counter[bool]](Counter)  # of the images in each class's folder
        for split, folder in self._split_folders():
            by_class = _has_splits_in_classes(folder)
            loose = _strays(folder)
            for image in walk(folder, IMAGE_SUFFIXES):
                name, (label, *below) = name_under(root, image), image.relative_to(folder).parts
                if below:
                    inner[label].update(below[by_class : by_class + 1] if len(below) > by_class + 1 else ())
                    are_masks[folder / label][_is_named_as_mask(label, below)] += 1
                    own = split_named(below[0]) if by_class and len(below) > 1 else None
                    yield Record(name, own or split, (str(image),), label=names.get(label, label.strip()))
                elif image not in loose:
                    yield Record(name, split, problem="it lies beside the class folders, and so has no class")
        if not inner:
            raise self.not_found("class folders with images", "Put each class's images in a folder named for it.")
        self._note_other_meanings(inner)
        self._note_samples(are_masks)
        class_words = set(" ".join(inner).split())
        for path in children(root):
            if fold(path.suffix) in (".txt", ".names") and set(read_start(path).split()) == class_words:
                self.ledger.use(path)  # it lists the same classes

    def _class_names(self) -> dict[str, str]:
        """By folder, where a table gives them."""
        path = self.path / CLASS_TABLE
        if not path.is_file() or read_start(path).split()[:1] != [",".join(CLASS_TABLE_HEADER)]:
            return {}
        self.ledger.use(path)
        _, *rows = (list(map(unescaped, cells)) for _, cells in Table(path, read_text(path), ",").rows())
        if odd := next((row for row in rows if len(row) != 2), None):
            raise DataError(f"{path} has the row {','.join(odd)}.", "Give a folder and a name in each row.")
        return {row[0]: row[1] for row in rows}

    def _split_folders(self) -> list[tuple[str, Path]]:
        chosen = [(split, self.path / name) for split, name in self.splits.items()]
        if chosen and all(_image_folders(folder) for _, folder in chosen):
            return chosen
        return _split_folders(self.path)

    def _note_samples(self, are_masks: dict[Path, Counter[bool]]) -> None:
        samples = [folder for folder, images in are_masks.items() if images[True] and 0 < images[False] <= _MOST_INPUTS]
        if len(samples) > 0.75 * len(are_masks):
            self.ledger.remark(
                "folder_per_sample",
                f"{len(samples):,} of {len(are_masks):,} folders hold an image and its mask, so they are samples and "
                f"no classes: {join_truncated((name_under(self.path, folder) for folder in samples), 3)}",
            )

    def _note_other_meanings(self, inner: dict[str, set[str]]) -> None:
        """`inner` holds the folders within each class's."""
        shared = set.intersection(*inner.values()) if len(inner) > 1 else set()
        if len(shared) > 1 and not all(words_of(name) & _PARTS for name in shared):
            self.ledger.remark(
                "label_detail_unread",
                f"the classes are {join_truncated(inner)}, but each holds the folders "
                f"{join_truncated(sorted(shared))}, which may be the real classes",
            )
        try:
            pairing = find_pairing(self.path)
        except DataError:
            return
        if not pairing:
            return
        inputs, targets = pairing.paths()
        if (are_flat(targets) and not are_flat(inputs)) or are_related(inputs, targets):
            self.ledger.remark(
                "labels_unused",
                f"{len(targets):,} images look like the masks or targets of others, and would be taught as photos: "
                f"{name_under(self.path, targets[0])} goes with {name_under(self.path, inputs[0])}",
            )


def _is_named_as_mask(label: str, below: list[str]) -> bool:
    return bool((words_of(" ".join(below)) - words_of(label)) & _MASK_WORDS)


def _image_folders(folder: Path) -> list[Path]:
    return [inner for inner in subfolders(folder) if next(walk(inner, IMAGE_SUFFIXES), None)]


def _split_folders(root: Path) -> list[tuple[str, Path]]:
    """Each split with its folder, looking through the lone wrapping folders that archives leave."""
    folders = _image_folders(root)
    splits = [(split_named(folder.name), folder) for folder in folders]
    named = [folder for split, folder in splits if split]
    # One class may well be called "test tube" or "train"; splits are told by holding folders themselves.
    has_classes = [bool(_image_folders(folder)) for folder in named]
    if len(folders) > 1 and named and any(has_classes):
        found = [(split or folder.name, _unwrapped(folder)) for split, folder in splits if _image_folders(folder)]
        return [(split, folder) for split, folder in found if _is_labelled(split, folder)]
    is_wrapper = len(folders) == 1 and _image_folders(folders[0])
    return _split_folders(folders[0]) if is_wrapper else [("train", root)]


def _unwrapped(folder: Path) -> Path:
    inner = subfolders(folder)
    repeats = len(inner) == 1 and (
        split_named(inner[0].name) or (inner[0].name == folder.name and subfolders(inner[0]))
    )
    return _unwrapped(inner[0]) if repeats else folder


def _is_labelled(split: str, folder: Path) -> bool:
    """Keras's generators make people put unlabelled images in one made-up class."""
    inner = _image_folders(folder)
    made_up = len(inner) == 1 and (words_of(inner[0].name) <= _NO_CLASS or inner[0].name == folder.name)
    return split == "train" or (bool(inner) and not (made_up and words_of(inner[0].name)))


def _has_splits_in_classes(folder: Path) -> bool:
    inner = [[fold(own.name) for own in _image_folders(label)] for label in _image_folders(folder)]
    splits = {split_named(name) for names in inner for name in names}
    return all(inner) and None not in splits and "train" in splits and len(splits) > 1


def _strays(folder: Path) -> list[Path]:
    """More than a few pictures beside the class folders are records that lack a class."""
    loose = list(filter(is_image, children(folder)))
    return loose if len(loose) <= MOST_FIGURES else []
