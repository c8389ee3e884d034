"""A validation split for data that has none, and folds. They depend on the data and on `split_seed` alone."""

import dataclasses

import numpy as np

from framework.core.console import count
from framework.core.errors import DataError

FEWEST_TO_SPARE = 5  # records, of which one is held out however small the share
_FEW_GROUPS = 64


@dataclasses.dataclass(frozen=True)
class Candidates:
    """The records that may be held out. All arrays but `shown` have an entry for each."""

    hashes: np.ndarray  # of its group, or else of its name
    units: np.ndarray  # equal for records that must stay together
    are_grouped: bool  # by more than being copies
    labels: np.ndarray  # its one class, or -1
    shown: np.ndarray  # a row of (record, class) for each label, tag, box, or class in a mask

    def numbered_units(self, seed: int) -> np.ndarray:
        """From 0, in the order of their lowest hashes, so another seed gives another split."""
        order = np.argsort(rehashed(self.hashes, seed), kind="stable")
        _, first, unit_of = np.unique(self.units[order], return_index=True, return_inverse=True)
        return np.asarray(np.argsort(np.argsort(first))[unit_of][np.argsort(order)])


def rehashed(hashes: np.ndarray, seed: int) -> np.ndarray:
    """By SplitMix64's finaliser. Seed 0 leaves them as they are."""
    mixed = hashes.astype(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed if seed else hashes


def deal_folds(folds: int, records: Candidates, seed: int = 0) -> np.ndarray:
    """Each record's fold. Groups and copies stay whole, and the folds get equal shares of each class and of all."""
    unit_of = records.numbered_units(seed)
    sizes = np.bincount(unit_of)
    if len(sizes) < folds:
        raise DataError(
            f"data.folds={folds} needs {folds} groups or distinct images, and train and val have "
            f"{count(len(unit_of), 'record')} in {count(len(sizes), 'group')}.",
            f"Set data.folds={len(sizes)} or fewer." if len(sizes) > 1 else "Add data, or remove data.folds.",
        )
    # Column 0 counts the records, and the others count a class each.
    owners = np.concatenate([unit_of, unit_of[records.shown[:, 0]]])
    columns = np.concatenate([np.zeros_like(unit_of), records.shown[:, 1] + 1])
    totals = np.bincount(columns)
    cells, uses = np.unique(owners * len(totals) + columns, return_counts=True)
    owners, columns = np.divmod(cells, len(totals))
    shares, starts = uses / totals[columns], owners.searchsorted(np.arange(len(sizes) + 1))
    # The hardest to place go first, each to the fold that has least of what it brings.
    heaviest = np.lexsort((shares, owners))[starts[1:] - 1]
    loads, fold_of = np.zeros((len(totals), folds)), np.zeros(len(sizes), np.int16)
    for unit in np.lexsort((columns[heaviest], -shares[heaviest])).tolist():
        cells_of_unit = slice(starts[unit], starts[unit + 1])
        # Summed without BLAS and rounded, so that every machine breaks a tie alike.
        costs = (shares[cells_of_unit, None] * loads[columns[cells_of_unit]]).sum(0).astype(np.float32)
        fold_of[unit] = fold = costs.argmin()
        loads[columns[cells_of_unit], fold] += shares[cells_of_unit]
    return np.asarray(fold_of[unit_of])


def hold_out(fraction: float, records: Candidates, seed: int = 0) -> np.ndarray:
    """Which records become validation: whole units, with every class on both sides where that can be."""
    unit_of = records.numbered_units(seed)
    sizes, shown = np.bincount(unit_of), np.stack([unit_of[records.shown[:, 0]], records.shown[:, 1]], 1)
    held = np.zeros(len(sizes), bool)
    if records.are_grouped and len(sizes) <= _FEW_GROUPS:
        held[_best_groups(fraction, sizes, shown, vary=bool(seed))] = True
    else:
        labels = records.labels[np.unique(unit_of, return_index=True)[1]]
        for label in np.unique(labels):
            units = np.flatnonzero(labels == label)
            held[units[_share(fraction, sizes[units])]] = True
    if held.any():  # otherwise the data is too small to spare any
        held = _on_both_sides(held, sizes, _unique_rows(shown))
    return np.asarray(held[unit_of])


def _unique_rows(pairs: np.ndarray) -> np.ndarray:
    """As `np.unique(pairs, axis=0)`, which compares bytes and is ten times slower."""
    width = pairs[:, 1].max(initial=0) + 1
    return np.stack(np.divmod(np.unique(pairs[:, 0].astype(np.int64) * width + pairs[:, 1]), width), 1)


def _on_both_sides(held: np.ndarray, sizes: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Training never loses a class. Then validation gains a unit for each class that it lacks, the rarest first."""
    units, classes = shown.T
    starts, by_class = units.searchsorted(np.arange(len(sizes) + 1)), np.argsort(classes, kind="stable")
    totals = np.bincount(classes)
    units_of = np.split(units[by_class], totals.cumsum()[:-1])
    in_train = np.bincount(classes[~held[units]], minlength=len(totals))
    rarest_first = [number for number in np.argsort(totals, kind="stable").tolist() if totals[number]]

    def classes_of(unit: int) -> np.ndarray:
        return classes[starts[unit] : starts[unit + 1]]

    for number in rarest_first:
        if not in_train[number]:
            held[unit := units_of[number][-1]] = False
            in_train[classes_of(unit)] += 1
    for number in rarest_first:
        if in_train[number] == totals[number]:
            smallest_first = units_of[number][np.argsort(sizes[units_of[number]], kind="stable")]
            spare = next((unit for unit in smallest_first if in_train[classes_of(unit)].min() > 1), None)
            if spare is not None:
                held[spare] = True
                in_train[classes_of(spare)] -= 1
    return held


def _share(fraction: float, sizes: np.ndarray) -> np.ndarray:
    """The places of the first few, whose sizes add up to about a fraction of all. One always stays."""
    total = int(sizes.sum())
    wanted = max(round(fraction * total), total >= FEWEST_TO_SPARE)
    small = np.flatnonzero(sizes <= max(wanted, sizes.min()))
    return small[sizes[small].cumsum() - sizes[small] < wanted][: len(sizes) - 1]


def _best_groups(fraction: float, sizes: np.ndarray, shown: np.ndarray, vary: bool) -> list[int]:
    if len(sizes) < 2:
        return []
    uses = np.zeros((len(sizes), shown[:, 1].max(initial=0) + 1))
    np.add.at(uses, (shown[:, 0], shown[:, 1]), 1)

    def cost(chosen: list[int]) -> float:
        held, total = uses[chosen].sum(0), uses.sum(0)
        one_sided = ((held == 0) & (total > 0)).mean() + 4 * ((held == total) & (total > 0)).mean()
        return float(abs(sizes[chosen].sum() / sizes.sum() - fraction) / fraction + one_sided)

    chosen: list[int] = []
    if vary:  # the best choice would be the same for every seed, so start from the first that is fair
        costs = np.array([cost([group]) for group in range(len(sizes))])
        chosen = [int((costs <= costs.min() + 1).argmax())]
    while len(chosen) < len(sizes) - 1:
        best = min(([*chosen, group] for group in range(len(sizes)) if group not in chosen), key=cost)
        if chosen and cost(best) >= cost(chosen):
            break
        chosen = best
    return chosen
