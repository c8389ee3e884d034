"""Every file under a root is used, is known clutter, or is reported. Labels that go unused are an error."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from framework.core.console import count
from framework.core.errors import join_truncated
from framework.io.paths import IMAGE_SUFFIXES, name_under, walk
from framework.io.text import read_start
from framework.sources.auto.label_holders import FolderLabels, holds_only_names, images_named_in, mentions_any
from framework.sources.layout.file_kinds import CLUTTER, IMAGE, LIST, PER_IMAGE, PER_SET, TABLE, is_split_list, kind_of
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.ledger import UNPAIRED, Ledger, Remark

_LEFT_OUT = "with labels for images that this reading leaves out"
_NOTABLE_SHARE = 0.2  # of the images in use: more than this with labels of another format is no leftover


@dataclasses.dataclass(frozen=True)
class Account:
    used: int = 0  # files
    unused: int = 0  # not counting clutter
    unused_images: int = 0
    remarks: tuple[Remark, ...] = ()
    doubts: tuple[str, ...] = ()  # why this reading is not chosen for a user who has named none


def account_for(root: Path, ledger: Ledger, is_used: Callable[[Path], bool], missing: list[str]) -> Account:
    """`missing` names the images that records want and that are not there."""
    used, unused = 0, defaultdict[str, list[Path]](list)
    for path in walk(root):
        if is_used(path):
            used += 1
        elif (kind := kind_of(path)) != CLUTTER:
            unused[kind].append(path)
    lists = list(filter(is_split_list, map(Path, sorted(ledger.used))))
    if not unused and not lists:
        return Account(used)
    leftovers = _Leftovers(root, ledger, is_used, unused)
    return Account(
        used,
        unused=sum(map(len, unused.values())),
        unused_images=len(unused.get(IMAGE, [])),
        remarks=(*leftovers.unpaired(missing), *leftovers.remarks()),
        doubts=tuple(leftovers.doubts_about_folders(lists)),
    )


def describe_files(root: Path, kind: str, files: list[Path]) -> str:
    noun = kind if kind in (IMAGE, LIST, TABLE) else f"{kind} file"
    if len(files) <= 2:
        return f"{count(len(files), noun)} ({join_truncated(name_under(root, path) for path in files)})"
    folders = Counter(name_under(root, path.parent) for path in files)
    return f"{count(len(files), noun)} in {join_truncated((f'{folder}/' for folder in folders), 3)}"


class _Leftovers:
    """Tells labels that the reading has lost from other copies of the labels that it has."""

    def __init__(
        self, root: Path, ledger: Ledger, is_used: Callable[[Path], bool], unused: dict[str, list[Path]]
    ) -> None:
        self._root, self._ledger, self._is_used, self._unused = root, ledger, is_used, unused
        images = list(walk(root, IMAGE_SUFFIXES))
        self._images = FilesByStem([root], images)
        self._in_use = sum(map(is_used, images))
        self._read_suffixes = {Path(path).suffix.lower() for path in ledger.used if not path.endswith(".names")}

    def unpaired(self, missing: list[str]) -> Iterator[Remark]:
        spare = self._unused.get(IMAGE, [])
        if spare and len(missing) > self._in_use and len(spare) >= len(missing) / 2:
            yield Remark(
                "labels_unused",
                f"{UNPAIRED}: the labels want {join_truncated(missing, 2)}, "
                f"and the images are {join_truncated((name_under(self._root, path) for path in spare), 2)}",
            )

    def remarks(self) -> Iterator[Remark]:
        for kind, files in self._unused.items():
            by_loss = defaultdict(list)
            for path in files:
                by_loss[self._loss(kind, path)].append(path)
            for loss, alike in by_loss.items():
                yield self._remark(kind, alike, loss)

    def doubts_about_folders(self, lists: list[Path]) -> Iterator[str]:
        """`lists` were followed for their splits, and may have a column of labels too."""
        if not self._ledger.folder_classes:
            return
        folders = FolderLabels(self._images, self._ledger.folder_classes, self._in_use)
        for kind, files in {**self._unused, LIST: [*lists, *self._unused.get(LIST, [])]}.items():
            if kind == IMAGE:
                continue
            if holders := [path for path in files if folders.could_be_overruled_by(kind, path)]:
                yield f"{describe_files(self._root, kind, holders)} may hold other labels than the folders' names"

    def _remark(self, kind: str, files: list[Path], loss: str | None) -> Remark:
        listed = describe_files(self._root, kind, files)
        is_of_read_format = files[0].suffix.lower() in self._read_suffixes
        is_few = kind in PER_IMAGE and len(files) < _NOTABLE_SHARE * self._in_use
        is_left_out = self._ledger.is_described and loss == _LEFT_OUT
        if loss is None or (not is_of_read_format and (is_few or is_left_out)):
            return Remark("files_unused", f"not used: {listed}")
        return Remark("labels_unused", f"not used: {listed}, {loss}")

    def _loss(self, kind: str, path: Path) -> str | None:
        """What is lost by not reading the file, if anything."""
        if kind == IMAGE or not self._in_use:
            return None  # where the records hold their own pixels, loose files are what they were made from
        if kind != LIST and (images := self._images.closest(path)):
            if kind in PER_IMAGE or self._ledger.folder_classes:
                return self._loss_for(images, path)
            return None
        suffix = path.suffix.lower()
        if kind in PER_IMAGE and suffix in self._read_suffixes:
            return "which share their name with no image" if suffix != ".yaml" else None
        if kind not in (*PER_SET, ".json", ".txt"):
            return None
        text = read_start(path)
        if kind == ".txt" and holds_only_names(text):
            return None
        losses = Counter(self._loss_for(images, path) for images in images_named_in(text, self._images))
        return losses.most_common(1)[0][0] if losses else None

    def _loss_for(self, images: list[Path], labels: Path) -> str | None:
        used = list(filter(self._is_used, images))
        if not used:
            is_meant = any(str(image) in self._ledger.left_out for image in images)
            return None if is_meant else _LEFT_OUT
        if all(str(image) in self._ledger.unlabelled for image in used):
            return "with labels for images that this reading takes as background"
        if not self._ledger.folder_classes:
            return None
        text = re.sub(r"(?i)<(folder|path)>.*?</", "", read_start(labels))  # VOC's tags for where the file lay
        if mentions_any(text, (image.parent.name for image in used)):
            return None
        return "with labels for images that this reading labels by their folder"
