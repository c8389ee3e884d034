"""The intervals of sweeps, held to their error rates on simulated scores."""

import math

import numpy as np
import pytest

from framework.core.intervals import t_quantile
from framework.workflows.sweeps.sequential import judge, planned_looks, with_more_seeds
from framework.workflows.sweeps.statistics import Difference


def standing_of(by_record, looks, error_rate, with_records=True):
    def effect_over(seeds):
        return Difference.over_seeds(by_record[:seeds].mean(1).tolist(), by_record[:seeds] if with_records else None)

    return judge(looks, error_rate, len(by_record), effect_over)


def test_t_quantiles_are_those_of_the_tables():
    assert [t_quantile(freedom) for freedom in (1, 2, 9, 120)] == pytest.approx([12.706, 4.303, 2.262, 1.980], abs=1e-3)
    assert [t_quantile(freedom, 0.999) for freedom in (1, 2, 4)] == pytest.approx([636.62, 31.599, 8.610], rel=1e-4)


def test_the_noise_of_seeds_and_of_records_are_told_apart():
    rng = np.random.default_rng(0)
    by_record = rng.normal(0, 0.1, (200, 1)) + rng.normal(0, 0.5, 900) + rng.normal(0, 3, (200, 900))
    found = Difference.over_seeds(by_record.mean(1).tolist(), by_record)
    assert found.split_error == pytest.approx(0.5 / 30, rel=0.1)
    assert (found.least_spread, found.spread) == pytest.approx((0.1, math.hypot(0.1, 0.1)), rel=0.1)


@pytest.mark.parametrize("budget", [2, 3, 4, 12, 100])
def test_the_looks_never_spend_more_than_the_error_rate(budget):
    looks = planned_looks(budget)
    assert looks[-1].seeds == budget and [look.seeds for look in looks] == sorted({look.seeds for look in looks})
    for _ in range(20):
        looks = with_more_seeds(looks, 2)
    assert sum(look.share for look in looks) < 1


def test_the_error_rate_holds_under_the_stopping_rule_where_peeking_would_not():
    tries, looks = np.random.default_rng(0).normal(size=(2000, 16, 1)), with_more_seeds(planned_looks(12), 4)
    assert 0.01 < np.mean([standing_of(scores, looks, 0.05).sign != 0 for scores in tries]) <= 0.05
    peeked = [
        np.abs(tries[:, :n].mean(1)) > t_quantile(n - 1) * tries[:, :n].std(1, ddof=1) / n**0.5 for n in (3, 5, 8, 12)
    ]
    assert np.any(peeked, 0).mean() > 0.1


def test_the_error_rate_holds_when_accuracy_moves_in_whole_records():
    rng = np.random.default_rng(0)
    tries = np.diff((rng.random((1000, 12, 20, 2)) < 0.95).astype(float))[..., 0]
    assert np.mean([standing_of(scores, planned_looks(12), 0.05).sign != 0 for scores in tries]) <= 0.05
    same_each_time = np.eye(20)[:12]  # every seed gains one record, and so their spread is 0
    assert standing_of(same_each_time[:3], planned_looks(3), 0.05).sign == 0
    assert standing_of(same_each_time, planned_looks(3), 0.05, with_records=False).sign == 0


def test_a_stage_that_only_suits_the_records_at_hand_gets_no_verdict():
    rng = np.random.default_rng(0)
    tries = rng.normal(size=(1000, 1, 30)) + rng.normal(0, 0.1, (1000, 12, 30))
    looks = planned_looks(12)
    assert np.mean([standing_of(scores, looks, 0.05).sign != 0 for scores in tries]) <= 0.05
    assert np.mean([standing_of(scores, looks, 0.05, with_records=False).sign != 0 for scores in tries[:50]]) > 0.5


def test_a_real_effect_is_found_and_seeds_go_where_the_answer_is_open():
    noise, looks = np.random.default_rng(0).normal(size=(200, 12, 1)), planned_looks(12)
    none, small, large = ([standing_of(scores + effect, looks, 0.01) for scores in noise] for effect in (0, 2, 8))
    assert np.mean([own.sign for own in small]) > 0.95 and all(own.sign == 1 for own in large)
    spent = [np.mean([own.seeds for own in standings]) for standings in (none, small, large)]
    assert spent[0] < 6 and spent[1] > 7 and spent[2] <= 5


def test_a_stage_that_spoils_every_record_with_every_seed_hurts():
    spoilt = [standing_of(-np.ones((12, 20)), planned_looks(12), 0.05, with_records) for with_records in (True, False)]
    assert [(own.sign, own.seeds) for own in spoilt] == [(-1, 3), (-1, 8)]
