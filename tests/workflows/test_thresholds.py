"""Choosing each class's threshold: by hand, or for a goal on val."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.core.errors import ConfigError
from framework.runs.curves import read_curves, write_curves
from framework.tasks.curves import Curve
from framework.workflows.min_score import as_text, lowest_score, rules_in


@given(st.integers(0, 10**6), st.sampled_from([0.3, 0.5, 0.8, 0.95, 1]))
def test_no_other_threshold_serves_a_goal_better(seed, target):
    rng = np.random.RandomState(seed)
    scores = np.float32(-np.sort(-rng.rand(30).round(rng.choice([1, 7]))))  # some with many ties
    scores[5] = max(np.nextafter(scores[4], 0), scores[6])
    hits = np.append(rng.rand(29) < scores[:-1], True)
    curve = Curve(scores, hits, int(hits.sum()) + rng.randint(3))

    def counted(threshold):
        kept = hits[scores >= np.float32(threshold)]
        return kept.mean(), kept.sum() / curve.count

    every = [counted(score) for score in scores if hits[scores >= score].any()]  # from the highest down
    enough = min(target, max(recall for _, recall in every)) - 1e-9
    assert counted(curve.for_recall(target)) == next(pair for pair in every if pair[1] >= enough)
    enough = min(target, max(precision for precision, _ in every)) - 1e-9
    precise = (pair for pair in every if pair[0] >= enough)
    assert counted(curve.for_precision(target)) == max(precise, key=lambda pair: pair[::-1])
    precision, recall = curve.at(curve.for_best_f1())
    assert (precision, recall) == counted(curve.for_best_f1())
    assert 1 / precision + 1 / recall == pytest.approx(min(1 / p + 1 / r for p, r in every))


@pytest.mark.parametrize(
    ("asked", "text", "lowest"),
    [
        (0.4, "0.4", 0.4),
        ("0", "0", 0),
        ("recall:0.95", "recall:0.95", 1),
        ("RBC=0.5, WBC=.7", "RBC=0.5,WBC=0.7", 0.5),
        ("best,a=b=precision:0.9,tv, monitor=0.005", "best,a=b=precision:0.9,tv, monitor=0.005", 0.005),
        ({"RBC": np.float32(0.5), 7: "recall:1"}, "RBC=0.5,7=recall:1", 0.5),
    ],
)
def test_every_form_is_read(asked, text, lowest):
    assert as_text(rules_in(asked)) == text and lowest_score(asked) == lowest


@pytest.mark.parametrize(
    "asked",
    [1.5, "nan", "", "recall:95", "recall:0", "recal:0.9", "RBC", "RBC=", "RBC=2", "a=0.1,a=0.2", "0.1,0.2", [0.5]],
)
def test_any_other_is_refused_with_the_forms(asked):
    with pytest.raises(ConfigError, match=r"recall:0\.95"):
        lowest_score(asked)


def test_stored_curves_serve_only_their_own_weights(tmp_path, capsys):
    write_curves(
        tmp_path, 7, [Curve(np.float32([]), np.zeros(0, bool), 0), Curve(np.float32([0.5]), np.array([True]), 2)]
    )
    assert [curve.at(0.5) for curve in read_curves(tmp_path, 7)] == [(None, None), (1, 0.5)]
    assert read_curves(tmp_path, 8) == []
    (tmp_path / "curves.npz").write_bytes((tmp_path / "curves.npz").read_bytes()[:99])
    assert read_curves(tmp_path, 7) == [] and "is damaged" in capsys.readouterr().err
