"""Cross-validation, and other draws of the ordinary split."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import ConfigError, DataError
from framework.index.dataset import DatasetIndex
from framework.index.splits.dealing import Candidates, deal_folds, hold_out
from framework.sources import ImageFolder
from tests.support import CLASSIFIER, building
from tests.support.layouts import each, lay_out


def candidates(labels, groups=None, taught=()):
    hashes = np.random.RandomState(0).randint(1, 2**62, len(labels)).astype(np.uint64)
    shown = [*taught, *((record, label) for record, label in enumerate(labels) if label >= 0)]
    units = np.array(groups or range(len(labels)))
    hashes = units.astype(np.uint64) if groups else hashes
    return Candidates(hashes, units, bool(groups), np.array(labels), np.array(shown, int).reshape(-1, 2))


def held(index):
    return {index.names[record] for record in index.indices("val")}


@given(st.lists(st.integers(0, 4), min_size=6, max_size=80), st.integers(2, 6), st.integers(0, 3))
def test_folds_share_each_class_and_all_records_evenly(labels, folds, seed):
    table = np.zeros((5, folds), int)
    np.add.at(table, (labels, deal_folds(folds, candidates(labels), seed)), 1)
    assert np.ptp(table, axis=1).max() <= 1 and np.ptp(table.sum(0)) <= 1


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 12)), min_size=1, max_size=60), st.integers(2, 4))
def test_groups_stay_whole_and_no_fold_is_empty(records, folds):
    labels, groups = map(list, zip(*records, strict=True))
    if len(set(groups)) < folds:
        with pytest.raises(DataError, match=f"needs {folds} groups"):
            deal_folds(folds, candidates(labels, groups))
        return
    dealt = deal_folds(folds, candidates(labels, groups)).tolist()
    assert len(set(zip(groups, dealt, strict=True))) == len(set(groups)) and set(dealt) == set(range(folds))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 90)), min_size=1, max_size=120), st.integers(0, 3))
def test_a_split_keeps_groups_whole_and_puts_each_class_on_both_sides_where_it_can(records, seed):
    labels, groups = [label for label, _ in records], [label * 100 + group for label, group in records]
    is_held = hold_out(0.1, candidates(labels, groups), seed).tolist()
    assert len(set(zip(groups, is_held, strict=True))) == len(set(groups))
    for label in set(labels) if any(is_held) else ():
        sides = {side for other, side in zip(labels, is_held, strict=True) if other == label}
        assert sides == ({False, True} if len({g for g in groups if g // 100 == label}) > 1 else {False})


def test_a_rare_class_of_boxes_reaches_every_fold():
    taught = [(record, 0) for record in range(60) for _ in range(record % 4)] + [(n, 1) for n in (3, 20, 21, 47, 58)]
    assert sorted(deal_folds(5, candidates([-1] * 60, taught=taught))[[3, 20, 21, 47, 58]]) == [0, 1, 2, 3, 4]


def test_each_record_of_train_and_val_is_held_out_once_with_its_copies_and_test_never():
    root = lay_out(each("train/a/{}.png") | each("train/b/{}.png") | each("val/a/v{}.png") | each("test/b/t{}.png"))
    (root / "val/a/copy.png").write_bytes((root / "train/a/0.png").read_bytes())
    indexes = [
        building.index(f"{CLASSIFIER} data=image_folder data.root=data data.folds=3 data.fold={n}") for n in (0, 1, 2)
    ]
    folds = list(map(held, indexes))
    assert sorted(name for fold in folds for name in fold) == sorted(n for n in indexes[0].names if "test" not in n)
    assert any({"val/a/copy.png", "train/a/0.png"} <= fold for fold in folds)
    assert [(len(one.indices("test")), len(one.indices("train")) + len(held(one))) for one in indexes] == [(6, 19)] * 3
    assert len({one.catalog.folder for one in indexes}) == 1


@pytest.mark.parametrize("settings", [{"val_fraction": 0.25}, {"folds": 4}])
def test_the_split_seed_draws_other_records_of_the_same_classes(settings):
    root = str(lay_out(each("a/{}.png", numbers=range(12)) | each("b/{}.png", numbers=range(8))))
    splits = [held(DatasetIndex(ImageFolder(root=root, split_seed=seed, **settings))) for seed in (0, 1, 2, 1)]
    assert len(set(map(frozenset, splits))) == 3 and splits[1] == splits[3]
    assert {"".join(sorted(name[0] for name in split)) for split in splits} == {"aaabb"}


def test_the_split_seed_varies_a_choice_among_few_groups():
    groups = [group for group in range(1, 9) for _ in range(8 + group)]
    splits = [hold_out(0.15, candidates([-1] * len(groups), groups), seed) for seed in range(8)]
    assert len({split.tobytes() for split in splits}) > 3 and all(0.08 < split.mean() < 0.3 for split in splits)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("data.fold=1", "needs the number"), ("data.folds=5 data.fold=5", "at most 4"), ("data.folds=1", "data.folds")],
)
def test_impossible_folds_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        building.plan(f"{CLASSIFIER} {overrides}")


def test_a_users_own_setting_named_fold_stays_theirs():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(ImageFolder):
        fold: int = 7

    assert len(held(DatasetIndex(Mine(root=str(lay_out(each("a/{}.png") | each("b/{}.png"))))))) == 2


@pytest.mark.slow
def test_a_folds_run_scores_its_fold_of_its_own_data_and_the_validation_split_of_other_data(cli):
    lay_out(each("a/{}.png") | each("b/{}.png"))
    lay_out(each("train/a/{}.png") | each("train/b/{}.png") | each("val/a/v{}.png", numbers=range(5)), "other")
    cli(f"train {CLASSIFIER} data=image_folder data.root=data data.folds=4 data.fold=2 hydra.run.dir=run")
    assert cli("evaluate run --json").json["records"] == 3
    assert cli("evaluate run data.root=other --json").json["records"] == 5
