"""A validation split for data that has none, and folds. They depend on the data and on `split_seed` alone."""

import dataclasses

import numpy as np

from framework.core.console import count
from framework.core.errors import DataError
from framework.index.copies import joined

_FEW_GROUPS = 64


@dataclasses.dataclass(frozen=True)
class Candidates:
    """The records that may be held out. All but `taught` have an entry for each."""

    name_hashes: np.ndarray
    groups: np.ndarray  # 0 for none
    labels: np.ndarray
    originals: np.ndarray | None  # equal for copies of one image; None to split as the first release did
    taught: np.ndarray  # a row of (record, class) for each box or tag

    def reseeded(self, seed: int) -> "Candidates":
        """Records and groups are taken in the order of their hashes, so other hashes give another split."""
        groups = np.where(self.groups > 0, rehashed(self.groups, seed), self.groups)
        return dataclasses.replace(self, name_hashes=rehashed(self.name_hashes, seed), groups=groups)

    @property
    def images(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.originals is None else self.originals

    @property
    def units(self) -> np.ndarray:
        """Equal for records that must stay together."""
        return _merged(np.where(self.groups > 0, self.groups, self.name_hashes), self.images)


def rehashed(hashes: np.ndarray, seed: int) -> np.ndarray:
    """By SplitMix64's finaliser. Seed 0 leaves them as they are."""
    mixed = hashes.astype(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed if seed else hashes


def deal_folds(folds: int, records: Candidates, seed: int = 0) -> np.ndarray:
    """Each record's fold. Groups and copies stay whole, and the folds get equal shares of each class and of all."""
    _, unit_of, sizes = np.unique(records.reseeded(seed).units, return_inverse=True, return_counts=True)
    if len(sizes) < folds:
        raise DataError(
            f"data.folds={folds} needs {folds} groups or distinct images, and train and val have "
            f"{count(len(unit_of), 'record')} in {count(len(sizes), 'group')}.",
            f"Set data.folds={len(sizes)} or fewer." if len(sizes) > 1 else "Add data, or remove data.folds.",
        )
    # Column 0 counts the records, and the others count a class each.
    labelled = np.flatnonzero(records.labels >= 0)
    owners = np.concatenate([unit_of, unit_of[labelled], unit_of[records.taught[:, 0]]])
    columns = np.concatenate([np.zeros_like(unit_of), records.labels[labelled] + 1, records.taught[:, 1] + 1])
    totals = np.bincount(columns)
    cells, uses = np.unique(owners * len(totals) + columns, return_counts=True)
    owners, columns = np.divmod(cells, len(totals))
    shares, starts = uses / totals[columns], owners.searchsorted(np.arange(len(sizes) + 1))
    # The hardest to place go first, each to the fold that has least of what it brings.
    heaviest = np.lexsort((shares, owners))[starts[1:] - 1]
    loads, fold_of = np.zeros((len(totals), folds)), np.zeros(len(sizes), np.int16)
    for unit in np.lexsort((columns[heaviest], -shares[heaviest])).tolist():
        own = slice(starts[unit], starts[unit + 1])
        # Summed without BLAS and rounded, so that every machine breaks a tie alike.
        costs = (shares[own, None] * loads[columns[own]]).sum(0).astype(np.float32)
        fold_of[unit] = fold = costs.argmin()
        loads[columns[own], fold] += shares[own]
    return np.asarray(fold_of[unit_of])


def hold_out(fraction: float, records: Candidates, seed: int = 0) -> np.ndarray:
    """Which records become validation: whole groups if there are any, or else a share of each label."""
    records, originals = records.reseeded(seed), records.images
    if records.groups.any():
        return _whole_groups(fraction, records.units, records.taught, vary=bool(seed))
    # Each image is held out or not as a whole, under the first of its names.
    order = np.argsort(records.name_hashes, kind="stable")
    _, first, image_of, sizes = np.unique(originals[order], True, True, True)
    ranked = np.argsort(first)
    held_images, labels = np.zeros(len(first), bool), records.labels[order[first]]
    for label in np.unique(labels):
        images = ranked[labels[ranked] == label]
        held_images[images[_share(fraction, sizes[images])]] = True
    image_of = image_of[np.argsort(order)]
    showing = np.unique(image_of[records.taught[:, 0]])
    if records.originals is not None and len(showing) > 1 and held_images.any() and not held_images[showing].any():
        held_images[showing[first[showing].argmin()]] = True  # or there would be nothing to score
    return np.asarray(held_images[image_of])


def _share(fraction: float, sizes: np.ndarray) -> np.ndarray:
    """The places of the first few, whose sizes add up to about a fraction of all. One always stays."""
    total = int(sizes.sum())
    wanted = max(round(fraction * total), total >= 5)
    small = np.flatnonzero(sizes <= max(wanted, sizes.min()))
    return small[sizes[small].cumsum() - sizes[small] < wanted][: len(sizes) - 1]


def _merged(groups: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Groups that share an image become one, unless that would leave too little to choose from."""
    _, group_of = np.unique(groups, return_inverse=True)
    _, first, image_of = np.unique(originals, return_index=True, return_inverse=True)
    merged = joined(int(group_of.max()) + 1, np.stack([group_of, group_of[first[image_of]]], 1))[group_of]
    return np.asarray(merged if merged.any() else group_of)


def _whole_groups(fraction: float, groups: np.ndarray, taught: np.ndarray, vary: bool) -> np.ndarray:
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.zeros(len(groups), bool)
    if len(sizes) > _FEW_GROUPS:
        wanted = np.abs(sizes.cumsum()[:-1] - fraction * len(groups)).argmin() + 1
        return np.asarray(group_of < wanted)
    boxes = np.zeros((len(sizes), taught[:, 1].max(initial=0) + 1))
    np.add.at(boxes, (group_of[taught[:, 0]], taught[:, 1]), 1)

    def cost(chosen: list[int]) -> float:
        held, total = boxes[chosen].sum(0), boxes.sum(0)
        one_sided = ((held == 0) & (total > 0)).mean() + 4 * ((held == total) & (total > 0)).mean()
        return float(abs(sizes[chosen].sum() / len(groups) - fraction) / fraction + one_sided)

    chosen: list[int] = []
    if vary:  # the best choice would be the same for every seed, so start from the first that is fair
        costs = np.array([cost([group]) for group in range(len(sizes))])
        chosen = [int((costs <= costs.min() + 1).argmax())]
    while len(chosen) < len(sizes) - 1:
        best = min(([*chosen, group] for group in range(len(sizes)) if group not in chosen), key=cost)
        if chosen and cost(best) >= cost(chosen):
            break
        chosen = best
    return np.isin(group_of, chosen)
