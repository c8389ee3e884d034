"""What a reader used besides its records' own files, and what it saw and could not use."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from framework.core.errors import join_truncated

Code = Literal[
    "labels_unused",
    "labels_conflict",
    "label_unsupported",
    "label_detail_unread",
    "files_unused",
    "folder_per_sample",
    "model_labelled",
]
REFUSING: tuple[Code, ...] = ("labels_unused", "labels_conflict", "label_unsupported", "folder_per_sample")
UNPAIRED = "these names do not pair up"  # after a remark with these words, no image is reported as missing


@dataclasses.dataclass(frozen=True)
class Remark:
    code: Code  # of the finding that it becomes
    message: str


class Ledger:
    """A reader fills this in as it goes. Entering a thing twice changes nothing, so a source can be read again."""

    def __init__(self) -> None:
        self.used: set[str] = set()  # label files, class lists and descriptions
        self.unlabelled: set[str] = set()  # images that were taken as background, for want of a label file
        self.left_out: set[str] = set()  # images that the data's own lists or definition leave out
        self.folder_classes: dict[Path, str] = {}  # where folders are the labels: each image folder's class
        self.doubts: list[str] = []  # why this reading is not chosen for a user who has named none
        self.is_described = False  # a file says which images belong, so labels of other formats are not missed
        self._places: dict[Remark, dict[str, None]] = defaultdict(dict)

    def use(self, *paths: Path) -> None:
        self.used.update(map(os.path.normpath, paths))

    def remark(self, code: Code, message: str, place: str = "") -> None:
        """The places of one message are counted together."""
        self._places[Remark(code, message)][place] = None

    def doubt(self, message: str) -> None:
        """Another reading is as likely. A user who has named this one is only warned."""
        self.remark("label_detail_unread", message)
        if message not in self.doubts:
            self.doubts.append(message)

    def remarks(self) -> Iterator[Remark]:
        for remark, places in self._places.items():
            where = f" ({len(places):,}: {join_truncated(places, 2)})" if any(places) else ""
            yield Remark(remark.code, remark.message + where)
