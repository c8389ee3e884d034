import numpy as np
import pytest
from scipy.stats import binomtest

from framework.core.intervals import interval, wilson
from tests.support import read


@pytest.mark.parametrize(("hits", "count"), [(0, 4), (4, 4), (7, 20), (310, 315)])
def test_wilsons_interval_is_scipys(hits, count):
    assert wilson(hits / count, count) == pytest.approx(binomtest(hits, count).proportion_ci(method="wilson"), abs=1e-6)


@pytest.mark.parametrize(("truth", "count"), [(0.5, 4), (0.9, 10), (0.97, 60), (0.3, 200)])
def test_an_interval_holds_the_true_share_as_often_as_it_says(truth, count):
    draws = np.random.RandomState(0).rand(2000, count) < truth
    bounds = np.array([interval(draw.mean(), draw.std(ddof=1) / count**0.5, count, True) for draw in draws])
    assert ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).mean() > 0.92
    assert np.ptp(bounds, axis=1).mean() < 6 * (0.25 / count) ** 0.5


@pytest.mark.parametrize("task", ["detection", "classification", "segmentation", "multilabel", "regressor"])
def test_every_score_has_an_interval_around_it(trained, task):
    scores = read(trained(task) / "metrics.json")
    numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
    assert len(numbers) > 1 and scores["intervals"].keys() == numbers.keys()
    for name, value in numbers.items():
        low, high = scores["intervals"][name]
        assert low - 1e-9 <= value <= high + 1e-9 and low < high
