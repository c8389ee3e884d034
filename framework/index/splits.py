"""A validation split for data that has none. It depends on names alone, so it is the same for every seed."""

import numpy as np

_FEW_GROUPS = 64


def hold_out(
    fraction: float, name_hashes: np.ndarray, groups: np.ndarray, labels: np.ndarray, taught: np.ndarray
) -> np.ndarray:
    """Which records become validation: whole groups if there are any, or else a share of each label.

    `taught` has a row of (record, class) for each box, so that the choice of groups can cover every class.
    """
    if groups.any():
        return _whole_groups(fraction, np.where(groups > 0, groups, name_hashes), taught)
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        wanted = min(max(round(fraction * len(members)), len(members) >= 5), len(members) - 1)
        held[members[np.argsort(name_hashes[members], kind="stable")[:wanted]]] = True
    return held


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
