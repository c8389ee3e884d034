"""A folder per class."""

import dataclasses
import functools
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError, join_truncated
from framework.io.paths import IMAGE_SUFFIXES, children, fold, name_under, subfolders, walk, walk_as_text
from framework.io.tables import Table, unescaped
from framework.io.text import read_start, read_text
from framework.sources.archives import unpacked
from framework.sources.base import Contents, Record, Source
from framework.sources.formats.pairs.looks import are_flat, are_related
from framework.sources.formats.pairs.pairing import UnclearPairsError, find_pairing
from framework.sources.formats.pairs.roles import MOST_FIGURES
from framework.sources.layout import vocabulary
from framework.sources.layout.file_kinds import is_image
from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import is_among, mentions, words_of

CLASS_TABLE, CLASS_TABLE_HEADER = "classes.csv", ["folder", "name"]  # for names that no folder can have
_MOST_INPUTS = 4  # images of one sample


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolder(Source):
    """`CLASS/*.jpg`, `SPLIT/CLASS/*.jpg` or `CLASS/SPLIT/*.jpg`, plain or zipped."""

    class_folders: Literal["top", "deepest"] = "top"
    """For `fruit/apple/*.jpg`, `top` gives the class `fruit`, and `deepest` gives `fruit/apple`."""

    keeps_ledger = True

    def underlying(self) -> Source:
        return dataclasses.replace(self, root=str(unpacked(self.path)))

    def contents(self) -> Contents:
        return Contents("classification")

    def records(self) -> Iterator[Record]:
        root, names = self.path, self._class_names()
        inner = defaultdict[str, set[str]](set)  # the folders within each class's
        are_masks = defaultdict[Path, Counter[bool]](Counter)  # of the images in each class's folder
        endings = defaultdict[tuple[Path, str], list[str]](list)  # of the names that differ only in their last word
        for split, folder in self._split_folders():
            has_splits_inside, figures = _has_splits_in_classes(folder), _figures(folder)
            for parent, images in itertools.groupby(walk_as_text(folder, IMAGE_SUFFIXES), os.path.dirname):
                home = Path(parent)
                if home == folder:
                    problem = "it lies beside the class folders, and so has no class"
                    strays = (image for image in map(Path, images) if image not in figures)
                    yield from (Record(name_under(root, image), split, problem=problem) for image in strays)
                    continue
                top, *below = home.relative_to(folder).parts
                masks, is_mask = are_masks[folder / top], _mask_test(top, below)
                inner_split = split_named(below.pop(0)) if has_splits_inside and below else None
                if self.class_folders == "deepest":
                    top, below = "/".join([top, *below]), []
                inner[top].update(below[:1])
                label = self.ledger.folder_classes[home] = names.get(top, top.strip())
                prefix = name_under(root, home)
                for image in images:
                    file_name = os.path.basename(image)  # noqa: PTH119 (a Path per file triples the time)
                    masks[is_mask(file_name)] += 1
                    *start, ending = vocabulary.tokens_of(file_name.rpartition(".")[0]) or [""]
                    if ending.isalpha():
                        endings[home, "_".join(start)].append(ending)
                    yield Record(f"{prefix}/{file_name}", inner_split or split, (image,), label=label)
        if not inner:
            raise self.not_found("class folders with images", "Put each class's images in a folder named for it.")
        self._note_deeper_folders(inner)
        self._note_pairs()
        self._note_pairs_by_name(list(endings.values()), sum(images.total() for images in are_masks.values()))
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

    def _note_deeper_folders(self, inner: dict[str, set[str]]) -> None:
        """Numbered folders are clips or patients, and `images/` is nothing. Any other may name a finer class."""
        shared = set.intersection(*inner.values()) if len(inner) > 1 else set()
        shared = {name for name in shared if not mentions(name, vocabulary.IMAGE | vocabulary.MASK)}
        finer = {top: sorted(filter(_could_name_a_class, names)) for top, names in inner.items()}
        divided = [f"{top}/{name}" for top, names in finer.items() if len(names) > 1 for name in names]
        nested = [top for top, names in inner.items() if len(names) > 1]
        told = f"the classes are {join_truncated(inner)}, but"
        choice = "For the deepest folders as classes, set data=image_folder data.class_folders=deepest"
        repeating = [top for top, names in inner.items() if len(names) > 1 and names <= inner.keys() - {top}]
        if repeating:
            self.ledger.doubt(
                f"{told} {repeating[0]} holds the other classes again, so it is a second version of the data and no "
                "class. Move it elsewhere, or set data.root to it"
            )
        elif len(shared) > 1:
            listed = join_truncated(sorted(shared))
            self.ledger.doubt(f"{told} each holds the folders {listed}, which may be the real classes. {choice}")
        elif divided:
            self.ledger.doubt(f"{told} their subfolders may be the real classes: {join_truncated(divided)}. {choice}")
        elif nested and not all(inner.values()):
            self.ledger.doubt(
                f"{told} only {join_truncated(nested)} is divided into folders, such as "
                f"{join_truncated(sorted(inner[nested[0]]), 3)}. If those are the classes, set data.root to that folder"
            )

    def _note_pairs_by_name(self, endings: list[list[str]], records: int) -> None:
        pairs = [words for words in endings if len(set(words)) > 1 and any(map(vocabulary.is_label_name, words))]
        if 2 * sum(map(len, pairs)) > records:
            self.ledger.doubt(
                f"{len(pairs):,} sets of images have names that differ only in {join_truncated(pairs[0])}, so they "
                "are inputs and targets, and their folders are no classes. Put the targets in a folder named targets"
            )

    def _note_pairs(self) -> None:
        try:
            pairing = find_pairing(self.path)
        except UnclearPairsError as error:
            self.ledger.remark("labels_unused", f"these folders may be pairs, not classes: {error}")
            return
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


def _mask_test(label: str, below: list[str]) -> Callable[[str], bool]:
    """Whether a file in these folders of a class is named as a mask."""

    @functools.cache
    def is_mask_word(word: str) -> bool:
        return is_among(word, vocabulary.MASK) and word not in words_of(label)

    is_in_mask_folder = any(map(is_mask_word, words_of(" ".join(below))))
    return lambda file_name: is_in_mask_folder or any(map(is_mask_word, words_of(file_name)))


def _could_name_a_class(name: str) -> bool:
    return not (any(map(str.isdecimal, name)) or mentions(name, vocabulary.PART) or split_named(name))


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
    if split == "train" or len(inner) != 1:
        return split == "train" or bool(inner)
    words = words_of(inner[0].name)
    is_made_up = inner[0].name == folder.name or all(is_among(word, vocabulary.NO_CLASS) for word in words)
    return not (words and is_made_up)


def _has_splits_in_classes(folder: Path) -> bool:
    inner = [[fold(split.name) for split in _image_folders(label)] for label in _image_folders(folder)]
    splits = {split_named(name) for names in inner for name in names}
    return all(inner) and None not in splits and "train" in splits and len(splits) > 1


def _figures(folder: Path) -> list[Path]:
    """More than a few pictures beside the class folders are records that lack a class."""
    loose = list(filter(is_image, children(folder)))
    return loose if len(loose) <= MOST_FIGURES else []
