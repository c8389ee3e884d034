import shlex
from pathlib import Path

import numpy as np
import pytest

from framework.engine.train.feed import open_reader
from framework.reports.evaluation_page import stress_verdict
from framework.transforms import Affine, Flip
from framework.workflows import stress
from framework.workflows.tune.trainer import Trainer
from tests.support import DEMO, DETECTOR, building, tiny


@pytest.mark.slow
def test_a_model_of_colours_is_brittle_to_hue_and_not_to_blur(cli):
    colours = np.float32([[0.8, 0.2, 0.2], [0.8, 0.6, 0.2], [0.6, 0.8, 0.2]])[np.arange(48) % 3]
    x = colours[:, None, None] + np.random.RandomState(0).rand(48, 4, 4, 3).astype(np.float32) * 0.1
    config = f"{tiny('linear', x)} train.steps=40 optimizer.learning_rate=0.1"
    cli(f"train {config} hydra.run.dir=run")
    steps = Path("run/steps.jsonl").read_bytes()
    scores = cli("evaluate run --stress --trust --json --out out").json
    curves = {curve["name"]: curve for curve in scores["stress"]}
    assert list(curves) == ["blur", "noise", "brightness", "hue", "scale", "rotation", "jpeg"]
    assert scores["accuracy"] == 1 and "hue" in scores["brittle"] and not {"blur", "rotation"} & {*scores["brittle"]}
    for level in (level for curve in curves.values() for level in curve["levels"]):
        assert 0 <= level["low"] <= level["drop"] <= level["high"] <= 1 and level["drop"] == pytest.approx(
            1 - level["score"]
        )
    taught = building.resolved(f"{config} {' '.join(curve['stage'] for curve in curves.values())}")
    assert list(taught.plan.augment) == list(curves) and len(shlex.split(curves["hue"]["stage"])) == 1
    assert "brittle to" in Path("out/report.html").read_text() and Path("run/steps.jsonl").read_bytes() == steps


@pytest.mark.parametrize(
    ("scores", "has_learnt"),
    [
        ({"map": 0.01, "map50": 0.04}, False),
        ({"map": 0.08, "map50": 0.3}, True),
        ({"mask_map50": 0.02, "map50": 0.5}, False),
        ({"accuracy": 0.9, "confusion_matrix": [[90, 0], [10, 0]]}, False),
        ({"accuracy": 0.35, "confusion_matrix": [[12, 11, 10], [11, 12, 11], [11, 11, 11]]}, False),
        ({"accuracy": 0.85, "confusion_matrix": [[77, 13], [2, 8]]}, True),
        ({"accuracy": 0.9, "confusion_matrix": [[9, 1], [0, 0]]}, True),
        ({"pixel_accuracy": 0.99, "confusion_matrix": [[990, 0], [10, 0]]}, False),
        ({"map": 0.52, "micro_f1": 0.5, "records": 10, "per_class": {"a": {"count": 5}, "b": {"count": 0}}}, False),
        ({"mae": 3.0, "r2": -0.2}, False),
        ({"mae": 1.0, "r2": 0.7}, True),
        ({"psnr": 20.0}, True),
    ],
)
def test_a_model_that_has_learnt_almost_nothing_is_not_called_brittle(monkeypatch, scores, has_learnt):
    monkeypatch.setattr(stress, "_curves", lambda *_: [{"name": "blur", "brittle": True, "stage": "+augment.blur"}])
    found = stress.stress(None, None, None, None, scores)
    assert found["brittle"] == (["blur"] if has_learnt else []) and found["stress"][0]["brittle"] == has_learnt
    assert ("brittle to blur" if has_learnt else "nothing to judge") in stress_verdict(found)[0]


def test_under_a_move_a_detector_is_scored_against_the_moved_objects():
    resolved = building.resolved(f"{DETECTOR} {DEMO}")
    index, evaluator = resolved.index, Trainer(resolved).evaluator
    records = index.indices("train")[:3]
    rows = np.isin(index.box_records, records) & index.objects.kept
    boxes, extents = index.boxes[rows], np.tile(index.box_extents[rows], 2)
    mirrored = np.abs(extents * [1, 0, 1, 0] - boxes[:, [2, 1, 0, 3]])
    shrunk = Affine(degrees=0, scale=(0.8, 0.8), shift=0)
    for stage, expected in [(Flip(probability=1, swap=()), mirrored), (shrunk, 0.8 * boxes + 0.1 * extents)]:
        objects = evaluator.under(stage, open_reader(resolved), records)._resolved.index.objects
        np.testing.assert_allclose(objects.boxes, expected, atol=0.01)
        assert objects.records.tolist() == index.box_records[rows].tolist()
