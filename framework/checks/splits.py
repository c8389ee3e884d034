"""Splits held against each other: they should share their form, and no image."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from framework.checks.base import Check, Fault, ModelView
from framework.checks.files import among
from framework.checks.ranges import input_bounds
from framework.core.errors import join_truncated
from framework.core.ranges import BYTE
from framework.index.copies import originals
from framework.index.dataset import DatasetIndex


def _given_splits(index: DatasetIndex, usable: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each other split that the files have, with its usable records and train's."""
    usable = usable & index.kept
    if index.read.declared.common("folds"):  # which would spread an odd split over all
        index = index.replace(split_names=index.catalog.notes["splits"], splits=index.catalog.splits)
    train = usable & index.in_split("train")
    if not train.any():
        return
    for split in index.catalog.notes["splits"]:
        if split != "train" and (own := usable & index.in_split(split)).any():
            yield split, own, train


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitLeak(Check):
    """A validation or test record whose image (re-saved or resized too) or group (a drive, a video) is in train."""

    usual_action = "warn"
    advice = "Scores on these records will be too high."

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        train = np.setdiff1d(np.flatnonzero(index.in_split("train") & index.readable), index.excluded, True)
        open_cases = (index.in_split("val") | index.in_split("test")) & index.readable
        if not (len(train) and open_cases.any()):
            return
        relations = {"the same image as": index.catalog.pixel_hashes, "in the same group as": index.catalog.groups}
        if self.chosen_action == "warn" or index.source.group_copies != "none":  # an old run must keep its records
            relations["a re-saved or resized copy of"] = originals([index.read], near=True) + 1
        for relation, keys in relations.items():
            twins = train[among(keys[train], keys[open_cases & (keys != 0)])]
            known, first = np.unique(keys[twins], return_index=True)
            leaked = open_cases & among(keys, known)
            open_cases &= ~leaked
            for record in np.flatnonzero(leaked).tolist():
                twin = twins[first[np.searchsorted(known, keys[record])]]
                yield Fault(f"it is {relation} {index.names[twin]} in train", record)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RangeInconsistent(Check):
    """One split, or some records, scaled otherwise than the rest."""

    advice = "Scale all images alike."
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        lows, highs = input_bounds(index)
        apart = False
        for split, own, train in _given_splits(index, lows < highs):
            mine, theirs = ((float(np.median(lows[some])), float(np.median(highs[some]))) for some in (own, train))
            if _is_scaled_apart(lows, highs, own, train) or _is_scaled_apart(lows, highs, train, own):
                apart = True
                yield Fault(
                    f"{split} has another pixel range than train: a typical image runs from {mine[0]:.3g} to "
                    f"{mine[1]:.3g}, against {theirs[0]:.3g} to {theirs[1]:.3g}",
                    split=split,
                )
        # In 8-bit levels, an image that keeps between 0 and 1 can hold no value in between.
        divided = index.kept & (lows >= -1) & (highs <= 1) & np.isfinite(index.pixels.bodies[:, 0, 0])
        if not apart and divided.any() and index.range == BYTE and (highs[index.kept] > 32).mean() >= 0.25:
            names = join_truncated((index.names[record] for record in np.flatnonzero(divided).tolist()), 3)
            yield Fault(f"most images run up to 255, but {divided.sum():,} look divided by 255 already: {names}")


def _is_scaled_apart(lows: np.ndarray, highs: np.ndarray, one: np.ndarray, other: np.ndarray) -> bool:
    """All of one side is far smaller than a typical image of the other, or lacks its negative half."""
    reach = np.maximum(highs, 0) - np.minimum(lows, 0)
    centred = (lows[other] < -0.25 * reach[other]).mean() > 0.9
    return bool(
        reach[one].max() * 12 < np.median(reach[other]) or (centred and one.sum() >= 4 and lows[one].min() >= 0)
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChannelsSwapped(Check):
    """A split that leans to blue as much as train leans to red, or the other way round: one of them is BGR."""

    usual_action = "warn"
    advice = "Compare the splits' colours with `interlock preview`."
    can_drop = False
    of_each_set = True

    def find(self, index: DatasetIndex, view: ModelView) -> Iterator[Fault]:
        tints, (lows, highs) = index.pixels.tints.astype(np.float64), input_bounds(index)
        for split, own, train in _given_splits(index, np.isfinite(tints) & (lows < highs)):
            shares = tints / np.where(own, *(np.median(highs[some] - lows[some]) for some in (own, train)))
            if _is_mirrored(shares[own], index.labels[own], shares[train], index.labels[train]):
                red_side = shares[own].mean() > shares[train].mean()  # the world leans to red
                suspects = {*index.source.bgr_splits} ^ {"train" if red_side else split}
                yield Fault(
                    f"red and blue look exchanged in {split}, against train. "
                    f"If that is BGR order, set 'data.bgr_splits=[{','.join(sorted(suspects))}]'",
                    split=split,
                )


def _is_mirrored(own: np.ndarray, own_labels: np.ndarray, train: np.ndarray, train_labels: np.ndarray) -> bool:
    """Whether tints have the sign opposite to train's, class by class, and about the same size."""
    counts = np.bincount(train_labels + 1, minlength=own_labels.max() + 2)
    means = np.bincount(train_labels + 1, train, len(counts)) / np.maximum(counts, 1)
    expected = means[own_labels + 1]
    if len(own) < 4 or (weight := float(expected @ expected)) < len(own) * 0.01**2:
        return False
    slope = float(own @ expected) / weight  # 1 if they agree, and -1 if red and blue are exchanged
    scatter = max((train - means[train_labels + 1]).std(), (own - slope * expected).std())
    error = scatter * np.sqrt((1 + len(own) / len(train)) / weight)
    return bool(-2.5 < slope < -0.4 and 1 - slope > 4 * error)
