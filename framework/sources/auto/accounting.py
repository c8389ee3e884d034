"""Every file under a root is used, is known clutter, or is reported. Labels that go unused are an error."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from framework.core.console import count
from framework.core.errors import join_truncated
from framework.io.paths import fold, name_under, walk
from framework.io.text import read_start
from framework.sources.layout.file_kinds import CLUTTER, IMAGE, LIST, TABLE, is_image, kind_of
from framework.sources.layout.namesakes import Namesakes
from framework.sources.ledger import UNPAIRED, Ledger, Remark

_PER_IMAGE = ("VOC", "YOLO", "KITTI", "LabelMe", "Supervisely", "DOTA")
_PER_SET = (TABLE, "COCO", "VIA", "Label Studio", "CreateML", "CVAT XML", "YOLO Keras", ".json", ".txt")
_LEFT_OUT = "with labels for images that this reading leaves out"
_SAMPLED = 20
_NOTABLE_SHARE = 0.2  # of the images in use: more than this with labels of another format is no leftover


@dataclasses.dataclass(frozen=True)
class Account:
    used: int = 0  # files
    unused: int = 0  # not counting clutter
    unused_images: int = 0
    remarks: tuple[Remark, ...] = ()


def account_for(root: Path, ledger: Ledger, is_used: Callable[[Path], bool], missing: list[str]) -> Account:
    """`missing` names the images that records want and that are not there."""
    used, unused = 0, defaultdict[str, list[Path]](list)
    for path in walk(root):
        if is_used(path):
            used += 1
        elif (kind := kind_of(path)) != CLUTTER:
            unused[kind].append(path)
    spare = unused.get(IMAGE, [])
    remarks = list(_Unused(root, ledger, is_used, missing).judge(unused)) if unused else []
    return Account(used, sum(map(len, unused.values())), len(spare), tuple(remarks))


def describe_files(root: Path, kind: str, files: list[Path]) -> str:
    noun = kind if kind in (IMAGE, LIST, TABLE) else f"{kind} file"
    if len(files) <= 2:
        return f"{count(len(files), noun)} ({join_truncated(name_under(root, path) for path in files)})"
    folders = Counter(name_under(root, path.parent) for path in files)
    return f"{count(len(files), noun)} in {join_truncated((f'{folder}/' for folder in folders), 3)}"


class _Unused:
    """Tells labels that the reading has lost from other copies of the labels that it has."""

    def __init__(self, root: Path, ledger: Ledger, is_used: Callable[[Path], bool], missing: list[str]) -> None:
        self._root, self._ledger, self._is_used, self._missing = root, ledger, is_used, missing
        images = list(filter(is_image, walk(root)))
        self._images, self._in_use = Namesakes(root, images), sum(map(is_used, images))
        self._own_suffixes = {Path(path).suffix.lower() for path in ledger.used if not path.endswith(".names")}

    def judge(self, unused: dict[str, list[Path]]) -> Iterator[Remark]:
        spare, missing = unused.get(IMAGE, []), self._missing
        if spare and len(missing) > self._in_use and len(spare) >= len(missing) / 2:
            yield Remark(
                "labels_unused",
                f"{UNPAIRED}: the labels want {join_truncated(missing, 2)}, "
                f"and the images are {join_truncated((name_under(self._root, path) for path in spare), 2)}",
            )
        for kind, files in unused.items():
            by_verdict = defaultdict(list)
            for path in files:
                # Where the records hold their own pixels, loose files are what they were made from.
                by_verdict[self._loss(kind, path) if self._in_use and kind != IMAGE else None].append(path)
            for loss, own in by_verdict.items():
                yield self._remark(kind, own, loss)

    def _remark(self, kind: str, files: list[Path], loss: str | None) -> Remark:
        listed = describe_files(self._root, kind, files)
        is_own = files[0].suffix.lower() in self._own_suffixes
        is_few = kind in _PER_IMAGE and len(files) < _NOTABLE_SHARE * self._in_use
        is_leftover = not is_own and (is_few or (self._ledger.is_described and loss == _LEFT_OUT))
        if loss is None or is_leftover:
            return Remark("files_unused", f"not used: {listed}")
        return Remark("labels_unused", f"not used: {listed}, {loss}")

    def _loss(self, kind: str, path: Path) -> str | None:
        """What is lost by not reading the file, if anything."""
        if kind != LIST and (images := self._images.closest(path)):
            return self._loss_for(images, path) if kind in _PER_IMAGE or self._ledger.labels_by_folder else None
        if kind in _PER_IMAGE and path.suffix.lower() in self._own_suffixes:
            return "which share their name with no image" if path.suffix.lower() != ".yaml" else None
        losses = Counter(self._loss_for(images, path) for images in self._named_in(kind, path))
        return losses.most_common(1)[0][0] if losses else None

    def _loss_for(self, images: list[Path], labels: Path) -> str | None:
        used = [image for image in images if self._is_used(image)]
        if not used:
            meant = any(str(image) in self._ledger.left_out for image in images)
            return None if meant else _LEFT_OUT
        if all(str(image) in self._ledger.unlabelled for image in used):
            return "with labels for images that this reading takes as background"
        if not self._ledger.labels_by_folder or self._agrees_with_folders(used, labels):
            return None
        return "with labels for images that this reading labels by their folder"

    def _agrees_with_folders(self, images: list[Path], labels: Path) -> bool:
        text = re.sub(r"<(folder|path)>.*?</", "", fold(read_start(labels)))  # VOC's tags for where the file lay
        words = set(re.findall(r"[^\W_]+", text))
        folders = [set(re.findall(r"[^\W_]+", fold(image.parent.name))) for image in images]
        return any(folder <= words for folder in folders)

    def _named_in(self, kind: str, path: Path) -> list[list[Path]]:
        """The first images that a table or document of labels names."""
        text = read_start(path) if kind in _PER_SET else ""
        if kind == ".txt" and all(len(line.split()) < 2 or is_image(line.strip()) for line in text.splitlines()):
            return []  # names alone are no labels
        names = re.findall(r"""[^\s"',;/\\<>=]+""", text)
        names = [name if is_image(name) else f"{name}.png" for name in names if not _is_number(name)]
        found = map(self._images.named, names)
        return [images for images in found if images][:_SAMPLED]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d{1,4}(\.\d*)?", text))
