"""A folder per class."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from framework.core.paths import IMAGE_SUFFIXES, name_under, split_named, subfolders, walk
from framework.sources.archives import unpacked
from framework.sources.base import Contents, Record, Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageFolder(Source):
    """`CLASS/*.jpg`, or `SPLIT/CLASS/*.jpg`, plain or zipped."""

    def underlying(self) -> Source:
        return dataclasses.replace(self, root=str(unpacked(self.path)))

    def contents(self) -> Contents:
        return Contents("classification")

    def records(self) -> Iterator[Record]:
        root, found = self.path, False
        for split, folder in split_folders(root):
            for image in walk(folder, IMAGE_SUFFIXES):
                name = name_under(root, image)
                if image.parent != folder:
                    found = True
                    yield Record(name, split, (str(image),), label=image.relative_to(folder).parts[0].strip())
                else:
                    yield Record(name, split, problem="it lies beside the class folders, and so has no class")
        if not found:
            raise self.not_found("class folders with images", "Put each class's images in a folder named for it.")


def split_folders(root: Path) -> list[tuple[str, Path]]:
    """Each split with its folder, looking through the lone wrapping folders that archives leave."""
    folders = subfolders(root)
    splits = [(split_named(folder.name), folder) for folder in folders]
    named = [(split, folder) for split, folder in splits if split]
    # One class may well be called "test tube" or "train"; splits are told by holding folders themselves.
    if len(folders) > 1 and named and all(subfolders(folder) for _, folder in named):
        return [(split or folder.name, _unwrapped(folder)) for split, folder in splits if split or subfolders(folder)]
    return split_folders(folders[0]) if len(folders) == 1 and subfolders(folders[0]) else [("train", root)]


def _unwrapped(folder: Path) -> Path:
    inner = subfolders(folder)
    return _unwrapped(inner[0]) if len(inner) == 1 and split_named(inner[0].name) else folder
