"""Parallel folders whose files pair up by name: any number of inputs, and a mask or a target image."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from framework.core.console import say
from framework.core.errors import DataError, RecordError, suggest
from framework.core.images import decode
from framework.core.paths import IMAGE_SUFFIXES, child, fold, name_under, split_named, subfolders, walk
from framework.core.schema import Auto, decided
from framework.sources.base import Contents, Record, Source
from framework.sources.image_folder import split_folders
from framework.sources.roles import in_input_order, is_answer, looks_like_mask, only

_ROLE_SUFFIX = re.compile(r"[_.-](mask|label|gt|seg|segmentation|target|image|img|input|before|after|lr|hr)$")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairedFolders(Source):
    """`image/` and `mask/`, or `before/`, `after/` and `mask/`, with split folders above or below them."""

    inputs: tuple[str, ...] | Auto = "auto"
    """The folders of the input images, in the order that the model gets them."""
    target: str = "auto"
    """The folder of the masks or target images."""
    task: Literal["segmentation", "regression"] | Auto = "auto"
    """Segmentation when the targets hold only a few values."""

    def resolve(self) -> Self:
        splits = self._splits()
        base = next((folder for split, folder in splits if split == "train"), splits[0][1])
        names = [folder.name for folder in subfolders(base) if next(walk(folder, IMAGE_SUFFIXES), None)]
        if len(names) < 2:
            raise self.not_found("pair of image folders, such as image/ and mask/,")
        target = self.target
        if target == "auto":
            free = [name for name in names if self.inputs == "auto" or name not in self.inputs]
            target = only(free if len(free) == 1 else list(filter(is_answer, free)), names, "targets", "target")
        inputs = in_input_order(set(names) - {target}) if self.inputs == "auto" else self.inputs
        for name in (*inputs, target):
            if name not in names:
                raise DataError(f"{base} has no folder of images named {name}.", suggest(name, names))
        task = self.task
        if task == "auto":
            task = "segmentation" if "mask" in fold(target) or _holds_masks(base / target) else "regression"
        say(f"data: {task} from {' and '.join(f'{name}/' for name in inputs)} to {target}/.")
        return dataclasses.replace(super().resolve(), inputs=inputs, target=target, task=task)

    def contents(self) -> Contents:
        return Contents(decided(self.task), inputs=decided(self.inputs))

    def records(self) -> Iterator[Record]:
        for split, base in self._splits():
            folders = [child(base, name) or base / name for name in (*decided(self.inputs), self.target)]
            by_key = [files_by_key(folder) for folder in folders]
            if split != "train" and not by_key[-1]:
                say(f"data: {base} has no {self.target}/, so it is not used.")
                continue
            for key in sorted(set().union(*by_key)):
                present = next(
                    files[key].relative_to(folder)
                    for folder, files in zip(folders, by_key, strict=True)
                    if key in files
                )
                paths = [files.get(key, folder / present) for folder, files in zip(folders, by_key, strict=True)]
                below = split_named(present.parts[0]) if len(present.parts) > 1 else None
                yield Record(name_under(self.folder, paths[0]), below or split, tuple(map(str, paths)))

    def _splits(self) -> list[tuple[str, Path]]:
        return split_folders(self.folder)


def files_by_key(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in walk(folder, IMAGE_SUFFIXES):
        key = _ROLE_SUFFIX.sub("", fold(path.relative_to(folder).with_suffix("").as_posix()))
        if files.setdefault(key, path) != path:
            raise DataError(f"{files[key]} and {path} would pair with the same files.", "Rename or move one of them.")
    return files


def _holds_masks(folder: Path) -> bool:
    samples = []
    for path in itertools.islice(walk(folder, IMAGE_SUFFIXES), 8):
        with contextlib.suppress(RecordError):  # the scan will name it
            samples.append(decode(path.read_bytes(), as_mask=True))
    return looks_like_mask(samples)
