"""Relating many records to each other by their keys."""

import numpy as np


def among(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `np.isin`, which on hashes takes several times the time and memory."""
    if not len(keys) or not len(wanted):
        return np.zeros(len(keys), bool)
    ordered = np.sort(wanted)
    return np.asarray(ordered.take(ordered.searchsorted(keys), mode="clip") == keys)


def joined(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the lowest that a chain of pairs links it to."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if not len(pairs):
        return np.arange(count, dtype=np.int32)
    from scipy.sparse import coo_array, csgraph

    _, components = csgraph.connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)))
    return np.asarray(np.unique(components, return_index=True)[1][components], np.int32)
