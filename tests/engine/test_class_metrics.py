"""Keras's metrics against their textbook definitions, which are scikit-learn's."""

import numpy as np
import pytest

from framework.core.errors import ConfigError
from framework.engine.predict.exact_auc import ExactAuc
from framework.engine.predict.metrics import AddedMetrics
from framework.models import Problem
from framework.tasks.classification.task import Classification
from framework.tasks.image_to_image.task import ImageToImage
from framework.tasks.multilabel.task import Multilabel


def scored(task, y_true, y_pred, weight=None, **metrics):
    """A metric is Keras's name for it, or that and its settings."""
    kind = "segmentation" if task is ImageToImage else "classification"
    problem = Problem(kind=kind, size=(1, 5), channels=3, class_names=tuple("abcd"[: y_true.shape[-1]]))
    pairs = {name: (given, {}) if isinstance(given, str) else given for name, given in metrics.items()}
    configs = {name: {"_target_": f"keras.metrics.{target}", **values} for name, (target, values) in pairs.items()}
    added = AddedMetrics(configs, task(problem=problem))
    for rows in np.array_split(np.arange(len(y_true)), 2):
        added.add_batch(np.float32(y_true[rows]), np.float32(y_pred[rows]), None if weight is None else weight[rows])
    return added.result()


def examples(seed, shares):
    random = np.random.RandomState(seed)
    ids = random.choice(len(shares), 120, p=shares)
    odds = np.exp(random.normal(size=(120, len(shares))) + np.eye(len(shares))[ids]) * shares
    return ids, np.eye(len(shares))[ids], np.float32(odds / odds.sum(1, keepdims=True))


def auc(truth, scores):
    positive, negative = scores[truth][:, None], scores[~truth]
    return np.mean((positive > negative) + (positive == negative) / 2)


def average_precision(truth, scores):
    return np.mean([truth[scores >= score].mean() for score in scores[truth]])


def by_definition(truth, chosen):
    hits = (truth & chosen).sum()
    return {
        "precision": hits / max(chosen.sum(), 1),
        "recall": hits / max(truth.sum(), 1),
        "f1": 2 * hits / max(truth.sum() + chosen.sum(), 1),
    }


@pytest.mark.parametrize(("seed", "positive"), [(0, {}), (1, {"positive": "a"})])
def test_on_two_classes_the_second_is_positive_unless_another_is_named(seed, positive):
    ids, y_true, y_pred = examples(seed, [0.8, 0.2])
    column = 0 if positive else 1
    truth, scores = ids == column, y_pred[:, column]
    chosen = y_pred.argmax(1) == column
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1Score", "auc": "AUC"}
    names |= {"fp": "FalsePositives", "tn": "TrueNegatives"}
    metrics = {name: (target, positive) for name, target in names.items()}
    metrics |= {"ap": ("AUC", {"curve": "PR", **positive}), "low": ("BinaryAccuracy", {"threshold": 0.2, **positive})}
    expected = by_definition(truth, chosen) | {"auc": auc(truth, scores), "ap": average_precision(truth, scores)}
    expected |= {"fp": (chosen & ~truth).sum(), "tn": (~chosen & ~truth).sum(), "low": np.mean(truth == (scores > 0.2))}
    assert scored(Classification, y_true, y_pred, **metrics) == pytest.approx(expected, abs=1e-5)


def test_on_more_classes_each_is_scored_against_the_rest_and_an_absent_one_is_left_out():
    ids, y_true, y_pred = examples(2, [0.6, 0.3, 0.1, 0])
    each = [by_definition(ids == n, y_pred.argmax(1) == n) | {"auc": auc(ids == n, y_pred[:, n])} for n in range(3)]
    metrics = {"precision": "Precision", "recall": "Recall", "f1": ("F1Score", {"average": "macro"}), "auc": "AUC"}
    scores = scored(Classification, y_true, y_pred, **metrics, tp="TruePositives", c=("Recall", {"class_id": 2}))
    assert scores.pop("tp") == [((ids == n) & (y_pred.argmax(1) == n)).sum() for n in range(4)]
    assert scores.pop("c") == pytest.approx(each[2]["recall"])
    assert scores == pytest.approx({name: np.mean([one[name] for one in each]) for name in metrics}, abs=1e-5)


def test_sparse_one_hot_and_logit_metrics_agree():
    ids, y_true, y_pred = examples(3, [0.5, 0.3, 0.2])
    accuracies = ["Accuracy", "CategoricalAccuracy", "SparseCategoricalAccuracy", "sparse_categorical_accuracy"]
    scores = scored(Classification, y_true, y_pred, **{name: name for name in accuracies})
    assert scores == pytest.approx(dict.fromkeys(accuracies, np.mean(y_pred.argmax(1) == ids)))
    losses = {"hot": "CategoricalCrossentropy", "ids": ("SparseCategoricalCrossentropy", {"from_logits": True})}
    expected = -np.log(y_pred[np.arange(120), ids]).mean()
    assert scored(Classification, y_true, y_pred, **losses) == pytest.approx(dict.fromkeys(losses, expected), abs=1e-5)


def test_pixels_are_scored_alike_and_ignored_ones_do_not_count():
    y_true, y_pred = np.eye(2)[[[[0, 0, 1, 1, 1]]]], np.eye(2)[[[[0, 1, 1, 1, 0]]]] * 0.6 + 0.2
    metrics = {"ids": "SparseCategoricalAccuracy", "iou": ("MeanIoU", {"num_classes": 2}), "binary": "BinaryIoU"}
    metrics |= {"precision": "Precision", "recall": "Recall", "each": ("F1Score", {"average": None})}
    scores = scored(ImageToImage, y_true, y_pred, np.array([[[1, 1, 1, 1, 0]]]), **metrics)
    assert scores.pop("each") == pytest.approx([2 / 3, 4 / 5])
    assert scores == pytest.approx({"ids": 0.75, "iou": 7 / 12, "binary": 7 / 12, "precision": 2 / 3, "recall": 1})


def test_several_labels_may_all_be_predicted():
    random = np.random.RandomState(4)
    truth = random.rand(60, 2) < [0.8, 0.4]
    y_pred = np.float32(truth * 0.3 + random.rand(60, 2) * 0.7)
    metrics = {"precision": "Precision", "recall": "Recall", "f1": ("F1Score", {"average": "micro"})}
    expected = by_definition(truth, y_pred > 0.5) | {"exact": (truth == (y_pred > 0.5)).all(1).mean()}
    expected["auc"] = np.mean([auc(truth[:, n], y_pred[:, n]) for n in range(2)])
    scores = scored(Multilabel, truth, y_pred, **metrics, auc="AUC", exact="Accuracy")
    assert scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "metric", "words"),
    [
        (Classification, "BinaryAccuracy", "is for two classes, and there are 3"),
        (Classification, ("AUC", {"positive": "z"}), "positive=z is not a class"),
        (Classification, "Mean", "does not compare"),
        (Multilabel, "SparseCategoricalAccuracy", "needs one class for each example"),
        (Multilabel, ("MeanIoU", {"num_classes": 3}), "needs one class for each example"),
    ],
)
def test_a_metric_that_means_nothing_here_is_refused_by_name(task, metric, words):
    with pytest.raises(ConfigError, match=f"metrics.mine.*{words}"):
        scored(task, *examples(0, [0.5, 0.3, 0.2])[1:], mine=metric)


def test_auc_ranks_very_many_very_small_scores():
    random, metric = np.random.RandomState(5), ExactAuc("ROC")
    truth = np.arange(300_000) % 10_000 == 0
    scores = np.exp(random.normal(size=len(truth)) + truth - 15)
    for rows in np.array_split(np.arange(len(truth)), 4):
        metric.update_state(truth[rows], scores[rows])
    assert metric.result() == pytest.approx(auc(truth, scores), abs=1e-4)
