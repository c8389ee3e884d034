"""Each record's split: as a run stored it, as the files give it, or held out for validation."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from framework.core.console import count, say, warn
from framework.core.errors import DataError
from framework.index.splits.dealing import FEWEST_TO_SPARE, Candidates, deal_folds, hold_out
from framework.index.splits.relations import linked
from framework.sources import Source

if TYPE_CHECKING:
    from framework.index.dataset import DatasetIndex

Splits = tuple[list[str], np.ndarray]  # their names, and each record's place in those


@dataclasses.dataclass(frozen=True)
class Pool:
    """Records that one source's settings split."""

    source: Source
    records: np.ndarray
    name_hashes: np.ndarray  # of each record of the index
    has_val: bool


def splits_of(index: "DatasetIndex") -> Splits:
    """The index has the files' own splits so far."""
    stored = index.history.splits
    if stored and stored.are_for(index.fingerprint, index.catalog):
        names = list(dict.fromkeys([*index.split_names, *sorted(set(stored.splits))]))
        return names, np.array([*map(names.index, stored.splits)], index.splits.dtype)
    pools = index.pools()
    undecided = np.zeros(len(index), bool)
    for pool in pools:
        undecided[_to_split(index, pool)] = True
    for pool in pools:
        if pool.source.common("folds"):
            index = _with_fold_held_out(index, pool)
        elif len(records := _to_split(index, pool)):
            index = _with_val(index, _held_out(index, pool, records, undecided if len(pools) > 1 else None))
        elif pool.has_val and pool.source.common("split_seed"):
            warn("data.split_seed changes nothing, since the data has a validation split. data.folds=5 deals anew.")
        undecided[pool.records] = False
    if not index.history.is_finished:
        index = _with_something_to_score(index, pools[0].source)
    return index.split_names, index.splits


def folds_of(index: "DatasetIndex", pool: Pool, folds: int) -> np.ndarray:
    """Each record's fold, and -1 outside the pool's train and val."""
    records = pool.records[(index.in_split("train") | index.in_split("val"))[pool.records]]
    if not len(records):
        raise DataError("data.folds needs a train or val split, and the data has neither.", "Set data.splits.")
    dealt = np.full(len(index), -1, np.int16)
    candidates = _candidates(index, records, pool.name_hashes, index.strata())
    dealt[records] = deal_folds(folds, candidates, pool.source.common("split_seed"))
    return dealt


def _to_split(index: "DatasetIndex", pool: Pool) -> np.ndarray:
    if pool.has_val or not pool.source.val_fraction:
        return pool.records[:0]
    records = pool.records[(index.in_split("train") & index.readable)[pool.records]]
    checked = records[~index.model_labelled[records]]  # validation is of people's labels, where there are enough
    return np.asarray(checked if len(checked) >= FEWEST_TO_SPARE else records)


def _held_out(index: "DatasetIndex", pool: Pool, records: np.ndarray, undecided: np.ndarray | None) -> np.ndarray:
    """In a mixture, a record goes where its relatives in the other sets have gone."""
    following = records[:0]
    if undecided is not None:
        members = np.flatnonzero(index.in_split("train") | index.in_split("val"))
        units = np.full(len(index), -1)
        units[members] = index.relations.units(members)
        in_train, in_val = (np.isin(units, units[index.in_split(split) & ~undecided]) for split in ("train", "val"))
        following, records = records[(in_val & ~in_train)[records]], records[~(in_train | in_val)[records]]
    held = np.append(following, _share_of(index, records, pool.name_hashes, pool.source))
    if len(held):
        say(f"data: held {count(len(held), 'record')} out of train for validation{_as_groups(index, held)}.")
    return held


def _share_of(index: "DatasetIndex", records: np.ndarray, name_hashes: np.ndarray, source: Source) -> np.ndarray:
    if not len(records):
        return records
    candidates = _candidates(index, records, name_hashes, index.mask_uses())
    return np.asarray(
        records[hold_out(source.val_fraction or Source.val_fraction, candidates, source.common("split_seed"))]
    )


def _as_groups(index: "DatasetIndex", held: np.ndarray) -> str:
    relations = index.relations
    if not (relations.are_grouped(held) or index.catalog.groups[held].all()):
        return ""
    groups = len(np.unique(linked([relations.groups, relations.named, relations.sequences], held)))
    if index.catalog.groups[held].any():
        return f", as {count(groups, 'whole group')}"
    if len(np.unique(relations.named[held])) < len(held):
        return f", as {count(groups, 'whole group')} that their names tell of"
    return f", as {count(groups, 'run')} of frames that follow one another"


def _with_fold_held_out(index: "DatasetIndex", pool: Pool) -> "DatasetIndex":
    folds, fold = pool.source.common("folds"), pool.source.fold
    dealt, dealt_from = folds_of(index, pool, folds), "train and val" if pool.has_val else "train"
    say(f"data: fold {fold} of {folds} holds out {(dealt == fold).sum():,} of {(dealt >= 0).sum():,} in {dealt_from}.")
    return _with_val(index.moved_to("train", np.flatnonzero(dealt >= 0)), np.flatnonzero(dealt == fold))


def _with_something_to_score(index: "DatasetIndex", source: Source) -> "DatasetIndex":
    """Where the weights will have seen all of val, some of train that they have not seen takes its place."""
    val = index.in_split("val") & index.readable
    if not val.any() or not index.exposure.to_training.found[val].all():
        return index
    fresh = index.in_split("train") & index.readable & ~index.exposure.before_this_training.found
    held = np.flatnonzero(fresh & index.exposure.validated_before)
    if not len(held):
        held = _share_of(index, np.flatnonzero(fresh), index.catalog.name_hashes, source)
    if len(held):
        say(f"data: the weights will have seen all of val, so {count(len(held), 'record')} of train take its place.")
    return _with_val(index, held)


def _with_val(index: "DatasetIndex", held: np.ndarray) -> "DatasetIndex":
    return index.moved_to("val", held) if len(held) else index


def _candidates(index: "DatasetIndex", records: np.ndarray, name_hashes: np.ndarray, strata: np.ndarray) -> Candidates:
    shown = np.concatenate([index.class_uses(crowds=False), strata])
    shown = shown[np.isin(shown[:, 0], records)]
    groups = index.catalog.groups[records]
    return Candidates(
        hashes=np.where(groups > 0, groups, name_hashes[records]),
        units=index.relations.units(records),
        are_grouped=bool(groups.any()) or index.relations.are_grouped(records),
        labels=index.labels[records],
        shown=np.stack([records.searchsorted(shown[:, 0]), shown[:, 1]], 1),
    )
