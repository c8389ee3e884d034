"""A validation split for data that has none. It depends on the data alone, so it is the same for every seed."""

import dataclasses

import numpy as np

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


def hold_out(fraction: float, records: Candidates) -> np.ndarray:
    """Which records become validation: whole groups if there are any, or else a share of each label."""
    originals = np.arange(len(records.labels)) if records.originals is None else records.originals
    if records.groups.any():
        groups = np.where(records.groups > 0, records.groups, records.name_hashes)
        return _whole_groups(fraction, _merged(groups, originals), records.taught)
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


def _whole_groups(fraction: float, groups: np.ndarray, taught: np.ndarray) -> np.ndarray:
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
    while len(chosen) < len(sizes) - 1:
        best = min(([*chosen, group] for group in range(len(sizes)) if group not in chosen), key=cost)
        if chosen and cost(best) >= cost(chosen):
            break
        chosen = best
    return np.isin(group_of, chosen)
