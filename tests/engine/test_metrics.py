import numpy as np
import pytest

from framework.runs.run import Run
from tests.support import CLASSIFIER, DETECTOR, building, read, slow, tiny

OWN = "tests.support.keras_code"


def test_added_metrics_equal_a_computation_from_the_best_weights(cli):
    added = f"+metrics.top2={{_target_:keras.metrics.TopKCategoricalAccuracy,k:2}} +metrics.n={{_target_:{OWN}.Counts}}"
    added += f" +metrics.sure={{_target_:{OWN}.confidence}} eval.metric=sure eval.direction=min"
    cli(f"train {tiny('linear')} data.val_fraction=0.375 eval.every=1 train.patience=2 train.steps=40 {added} "
        "optimizer.learning_rate=0.2 hydra.run.dir=run")  # fmt: skip
    run, data = Run("run"), np.load("tiny.npz")
    val = [record["index"] for record in read("run/records.jsonl") if record["split"] == "val"]
    kernel, bias = (run.best().arrays[f"model/net/last/{name}"] for name in ("kernel", "bias"))
    odds = np.exp(data["x"][val].reshape(len(val), -1) @ kernel + bias)
    assert run.metrics["n"] == len(val) == 9  # so the last batch is of one
    assert run.metrics["sure"] == pytest.approx((odds.max(1) / odds.sum(1)).mean(), rel=1e-5)
    assert run.metrics["top2"] == pytest.approx((odds.argmin(1) != data["y"][val]).mean())
    scores = [line["sure"] for line in run.evaluations]
    assert run.best().step == np.argmin(scores) + 1 == len(scores) - 2
    assert (run.manifest["metric"], run.manifest["direction"]) == ("sure", "min")


@pytest.mark.parametrize(
    "task, theirs, ours",
    [
        ("classification", "SparseCategoricalAccuracy", "accuracy"),
        slow("segmentation", "MeanIoU,num_classes:2", "iou"),
        slow("regressor", "MeanAbsoluteError", "mae"),
    ],
)
def test_a_keras_metric_added_at_evaluation_agrees_with_the_tasks_own(cli, trained, task, theirs, ours):
    scores = cli(f"evaluate {trained(task)} +metrics.theirs={{_target_:keras.metrics.{theirs}}} --json").json
    assert scores["theirs"] == pytest.approx(scores[ours], rel=1e-4)


@pytest.mark.parametrize(
    "overrides, criterion",
    [
        (CLASSIFIER, ("accuracy", "max")),
        (f"{DETECTOR} eval.metric=map75", ("map75", "max")),
        (f"{CLASSIFIER} eval.metric=loss", ("loss", "min")),
        (f"{CLASSIFIER} eval.metric=a +metrics.a={{_target_:keras.metrics.AUC}}", ("a", "max")),
        (f"{CLASSIFIER} eval.metric=a +metrics.a={{_target_:keras.metrics.MeanSquaredError}}", ("a", "min")),
        (f"{DETECTOR} eval.metric=a eval.direction=min +metrics.a={{_target_:{OWN}.Counts}}", ("a", "min")),
    ],
)
def test_each_score_has_its_direction(overrides, criterion):
    assert building.plan(overrides).criterion == criterion


@pytest.mark.parametrize(
    "overrides, words",
    [
        (f"{CLASSIFIER} eval.metric=acuracy", "Did you mean accuracy?"),
        (f"{CLASSIFIER} +metrics.accuracy={{_target_:keras.metrics.AUC}}", "another name"),
        (f"{CLASSIFIER} +metrics.a={{_target_:keras.metrics.MeanIoU}}", "must state num_classes"),
        (f"{DETECTOR} +metrics.a={{_target_:keras.metrics.AUC}}", "add(record, prediction, example)"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_by_the_plan(cli, overrides, words):
    assert words in cli(f"train {overrides}", 2).err


@pytest.mark.parametrize(
    "overrides, words",
    [
        (f"+metrics.a={{_target_:{OWN}.confidence}} eval.metric=a", "eval.direction=max"),
        ("+metrics.a={_target_:keras.metrics.F1Score} eval.metric=a", "is not one number"),
        ("+metrics.a={_target_:keras.metrics.Precision,class_id:7}", "metrics.a fails"),
    ],
)
def test_a_metric_that_cannot_rank_or_fails_on_the_data_is_refused_before_step_1(cli, overrides, words):
    assert words in cli(f"train {tiny('linear')} {overrides} hydra.run.dir=run", 2).err
    assert not Run("run").steps.last_step()
