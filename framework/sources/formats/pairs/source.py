"""Any number of inputs, and a mask or a target image."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np

from framework.core.console import say
from framework.core.errors import DataError
from framework.core.schema import Auto, decided
from framework.io.paths import fold, name_under
from framework.sources.base import Contents, Record, Source
from framework.sources.formats.pairs.class_tables import IGNORED_CLASS, mask_classes
from framework.sources.formats.pairs.looks import are_flat, are_photos, samples
from framework.sources.formats.pairs.matching import plain_stem
from framework.sources.formats.pairs.pairing import Pairing, find_pairing
from framework.sources.formats.pairs.roles import Member
from framework.sources.layout.roles import looks_like_mask, words_of
from framework.sources.layout.split_words import split_named

_PICTURE_WORDS = {"target", "hr", "clean", "cleaned", "denoised", "output", "out", "y"}

Row = list[Member | None]  # each input, and then the target


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairedFolders(Source):
    """`image/` and `mask/`; `before/`, `after/` and `mask/`; or `X.jpg` beside `X_mask.png`. At any depth."""

    inputs: tuple[str, ...] | Auto = "auto"
    """The folders of the input images, in the order that the model gets them. `train_images` is `images`."""
    target: str = "auto"
    """The folder of the masks or target images, or their mark, as in `*_mask`."""
    task: Literal["segmentation", "regression"] | Auto = "auto"
    """Segmentation when the targets hold only a few values."""

    keeps_ledger = True

    def resolve(self) -> Self:
        pairing, task = self.pairing, self.task
        if task == "auto":
            task = "segmentation" if holds_masks(pairing) else "regression"
        inputs = " and ".join(map(_shown, pairing.partners))
        say(f"data: {task} from {inputs} to {_shown(pairing.target)}.")
        own = dataclasses.replace(super().resolve(), inputs=tuple(pairing.partners), target=pairing.target, task=task)
        void = [value for value, name in own._class_table[1].items() if name == IGNORED_CLASS]
        return dataclasses.replace(own, mask_ignore=void[0]) if void and own.mask_ignore is None else own

    def contents(self) -> Contents:
        ids = self._class_table[1]
        return Contents(decided(self.task), decided(self.inputs), tuple(ids.values()), ids)

    def records(self) -> Iterator[Record]:
        self.ledger.use(*self._class_table[0])
        rows = sorted(self._rows(), key=_order)
        whole = [[member.path for member in row if member] for row in rows if all(row)]
        homes = {path.parent: paths for paths in whole for path in paths}
        splits = set(map(self._split_of, rows))
        for row in rows:
            present, split = next(filter(None, row)), self._split_of(row)
            # A missing file is looked for where its neighbours' are.
            likely = homes.get(
                present.path.parent, whole[0] if whole else [present.path.with_name("missing") / "_"] * len(row)
            )
            paths = [
                member.path if member else own.with_name(present.path.name)
                for member, own in zip(row, likely, strict=True)
            ]
            if split is None and "train" in splits and present.above:
                split = present.above[-1]  # a folder beside the splits is one more
            yield Record(
                name_under(self.folder, paths[0]),
                split if split and len(splits) > 1 else "train",
                tuple(map(str, paths)),
            )

    @functools.cached_property
    def pairing(self) -> Pairing:
        if pairing := find_pairing(self.folder, self.inputs, self.target):
            return pairing
        raise self.not_found("pair of image folders, such as image/ and mask/,")

    def _split_of(self, row: Row) -> str | None:
        for member in filter(None, row):
            if member.split and split_named(name_under(self.folder, member.path.parent)):
                return member.split
        return None

    def _rows(self) -> Iterator[Row]:
        """An image without a target counts, as a fault, only in a folder where others have one."""
        pairing = self.pairing
        for target in pairing.roles[pairing.target]:
            yield [*(pairs.get(target) for pairs in pairing.partners.values()), target]
        name, pairs = next(iter(pairing.partners.items()))
        paired = set(pairs.values())
        # VOC keeps the images of all its tasks in one folder.
        labelled = set() if fold(pairing.target) == "segmentationclass" else {member.path.parent for member in paired}
        for member in pairing.roles[name]:
            if member not in paired and member.path.parent in labelled:
                yield [member, *[None] * len(pairing.partners)]
            elif member not in paired:
                self.ledger.left_out.add(str(member.path))

    @functools.cached_property
    def _class_table(self) -> tuple[list[Path], dict[int, str]]:
        if self.task != "segmentation":
            return [], {}
        masks = samples(self.pairing.paths()[1], as_mask=True)
        return mask_classes(self.folder, {value for mask in masks for value in np.unique(mask).tolist()})


def holds_masks(pairing: Pairing) -> bool:
    targets = pairing.paths()[1]
    has_fractions = any(np.nan_to_num(own % 1).any() for own in samples(targets) if own.dtype.kind == "f")
    if not has_fractions and looks_like_mask(samples(targets, as_mask=True)):  # as masks, fractions are cut off
        return True
    if "mask" in fold(pairing.target) and are_photos(targets):
        raise DataError(
            f"the images in {_shown(pairing.target)} look like photos, not like masks.",
            "If they are a class, set data=image_folder. If they are pictures to learn, set data.task=regression.",
        )
    if "mask" in fold(pairing.target):
        return True
    return not words_of(pairing.target) & _PICTURE_WORDS and are_flat(targets)


def _shown(role: str) -> str:
    return role if "*" in role else f"{role}/"


def _order(row: Row) -> tuple[tuple[str, ...], str]:
    member = next(filter(None, row))
    return member.above, fold("/".join([*member.below, plain_stem(member.path)]))
