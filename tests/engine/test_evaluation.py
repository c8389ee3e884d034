"""Evaluation of frames that are large, or of many sizes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from framework.core.errors import ConfigError
from framework.engine.devices.devices import Devices
from framework.engine.network.network import Network
from framework.engine.predict import tiling
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.forensics.investigation import investigate_evaluation
from tests.support import DEMO, DETECTOR, UNET, building


def masks(*val_sizes):
    rng = np.random.RandomState(0)
    for split, sizes in (("train", [(32, 32)] * 4), ("val", val_sizes)):
        for number, size in enumerate(sizes):
            image = rng.randint(0, 256, (*size, 3), np.uint8)
            for folder, pixels in (("image", image), ("mask", np.uint8(image[..., 0] > 99))):
                Path("data", split, folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(f"data/{split}/{folder}/{number}.png")
    return f"{UNET} data=paired_folders data.root=data validate=none input.fit=crop input.size=[32,32]"


def evaluator_and_state(overrides):
    resolved = building.resolved(overrides)
    devices = Devices.start(resolved.plan.runtime)
    network = Network(resolved.plan.task, 0, devices)
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, open_reader(resolved)), network, devices)
    return evaluator, network.initial_state()


def test_tiles_score_as_the_whole_frame_does_and_a_fault_in_one_is_pinned_on_its_record():
    more = "task.loss=l2 +metrics.agreement={_target_:keras.metrics.CategoricalAccuracy}"
    evaluator, state = evaluator_and_state(f"{masks((40, 30), (150, 230), (20, 20), (40, 30))} {more}")
    whole = evaluator.score(state, "val")
    assert np.sum(whole["confusion_matrix"]) == 150 * 230 + 2800 and np.min(whole["confusion_matrix"]) > 0
    evaluator._tiling = tiling.Tiling(64, 16, 96)
    tiled = evaluator.score(state, "val")
    np.testing.assert_allclose(tiled["confusion_matrix"], whole["confusion_matrix"], atol=2)
    assert (tiled["loss"], tiled["agreement"]) == pytest.approx((whole["loss"], whole["agreement"]), rel=1e-4)

    large = evaluator.pipeline.index.indices("val")[1:2]
    (shown,) = evaluator.examples(state, large)
    assert shown.example.image.shape[:2] == shown.prediction["mask"].shape[:2] == (96, 96)
    with pytest.raises(EvaluationError) as raised:
        evaluator._score(state._replace(weights=state.weights * 1e30), large)
    assert raised.value.records == large.tolist()
    assert investigate_evaluation(evaluator, raised.value).cause != "unknown"


@pytest.mark.slow
def test_boxes_found_in_tiles_lie_where_the_whole_frame_has_them():
    evaluator, state = evaluator_and_state(f"{DETECTOR} {DEMO} input.fit=crop input.scale=1 task.min_score=0")
    state, record = state._replace(weights=state.weights * 3), evaluator.pipeline.index.indices("val")[:1]
    (whole,) = evaluator.examples(state, record)
    evaluator._tiling = tiling.Tiling(64, 64, 0)
    *parts, last = evaluator.scored(state, record)
    assert len(parts) > 1
    np.testing.assert_allclose(last.examples[0].prediction["boxes"][0], whole.prediction["boxes"][0], atol=0.01)


def test_frames_of_one_size_are_read_in_a_row_so_that_none_waits_in_memory():
    resolved = building.resolved(masks((8, 8), (9, 8), (8, 8), (8, 8), (7, 7), (9, 8)))
    records = resolved.index.indices("val")
    batches = evaluation_pipeline(resolved, open_reader(resolved)).batches(records, 2)
    assert [(batch["records"].numpy()[:, 0] - records[0]).tolist() for batch in batches] == [[0, 2], [3], [1, 5], [4]]


def test_a_frame_magnified_past_the_limit_is_refused():
    resolved = building.resolved(f"{masks((500, 500))} input.scale=32")
    with pytest.raises(ConfigError, match=r"val/image/0.png evaluated at 16000x16000, over the limit"):
        resolved.refuse_if_unusable()
