"""What every task and its fields owe the framework, tried on a few records. No network is trained."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.core.example import Example
from framework.core.lazy import Tensor, keras, tf
from framework.engine.devices.isolation import own_keras_session
from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.pipeline.batch import Batch
from framework.pipeline.guards import first_bad_value
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.reports.drawing import draw
from framework.tasks import Task
from framework.tasks.predictions import Prediction, Tensors
from framework.transforms.flips import mirror
from framework.transforms.geometry import window

_STEPS = 300


def assert_task_contract(config: Mapping[str, Any], reaches: float | None = None, examples: int = 6) -> None:
    """For a config from `api.compose`. Raises AssertionError unless:

    - labels survive batching, two mirrors, and padding that is cut off again; those that say where things are move;
    - targets have a `count`; each loss term is finite, one per example, and blind to the other examples;
    - outputs that minimise the losses score better than those of a new model, and as well as `reaches` if that is
      given. So targets, losses, predictions and scores agree with each other;
    - predictions can be written and drawn, and scores hold the task's metric, also for an empty split.
    """
    resolved = ResolvedPlan.of(Plan.of(config))
    task, index = resolved.plan.task, resolved.index
    pipeline = evaluation_pipeline(resolved, open_reader(resolved))
    records = np.random.RandomState(0).permutation(index.indices("train"))[:examples]
    batch = Batch(next(iter(pipeline.batches(records, examples, task.targets))))
    unpacked = [pipeline.example(batch, slot) for slot in range(len(batch))]
    for record, example in zip(batch.records, unpacked, strict=True):
        _require(_same_labels(example, pipeline.trace(record)[0][-1].example), "batching changes the labels")
    _check_fields(unpacked)

    image, targets = batch.tensors["image"], batch.tensors["targets"]
    with own_keras_session(0):
        outputs = task.model.build(task.problem)(image, training=False)
    _check_losses(task, outputs, targets, image)

    def score(outputs: Any) -> float:
        scorer = task.scorer(index, resolved.view.scales)
        for slot, (record, example) in enumerate(zip(batch.records, unpacked, strict=True)):
            found = task.predict(tf.nest.map_structure(lambda values, slot=slot: values[slot], outputs), image[slot])
            prediction = {name: values.numpy() for name, values in found.items()}
            _check_prediction(task, prediction, example, index.classes.output_ids)
            scorer.add(record, prediction, example)
        scores = scorer.result()
        _require(isinstance(scores.get(task.metric), float), f"the scores hold no float named {task.metric}")
        return float(scores[task.metric])

    _require(task.metric in task.scorer(index, resolved.view.scales).result(), "an empty split has no scores")
    first, best = score(outputs), score(_minimised(task, outputs, targets, image))
    sign = 1 if task.metrics[task.metric] == "max" else -1
    _require(
        sign * best > sign * first and (reaches is None or sign * best >= sign * reaches),
        f"outputs that minimise the losses have {task.metric} {best:.4g}, and a new model's {first:.4g}",
    )


def _require(holds: Any, breach: str) -> None:
    if not holds:
        raise AssertionError(breach)


def _same_labels(one: Example, other: Example) -> bool:
    pairs = [(np.asarray(values), np.asarray(other.labels[key])) for key, values in one.labels.items()]
    return all(a.shape == b.shape and np.allclose(a, b, atol=1e-3) for a, b in pairs)


def _check_fields(examples: list[Example]) -> None:
    shift, moved = tf.constant([5, 3]), set()
    for given in examples:
        example = window(given, 0 * shift, given.extent, 0.0)
        padded = window(example, -shift, example.extent + shift, 0.0)
        _require(_same_labels(example, mirror(mirror(example, 1), 1)), "two mirrors do not give the labels back")
        _require(_same_labels(example, window(padded, shift, example.extent, 0.0)), "a pad and a crop do not cancel")
        if bad := first_bad_value(window(example, example.extent // 2, example.extent // 3, 0.3).to_numpy(), [given]):
            raise AssertionError(f"after a crop, {bad.message}")
        for field in example.fields:
            if not _same_labels(example.replace(labels=field.own(example)), padded):
                moved.add(field.name)
    for field in examples[0].fields:
        breach = "is spatial, but does not move with the pixels" if field.spatial else "moves, so set spatial = True"
        _require(field.spatial == (field.name in moved), f"{field.name} {breach}")


def _check_losses(task: Task, outputs: Any, targets: Tensors, image: Tensor) -> None:
    _require("count" in targets and targets["count"].shape.rank == 1, "the targets hold no `count` that is one number")
    terms = task.losses(outputs, targets, image)
    alone = task.losses(*tf.nest.map_structure(lambda values: values[-1:], (outputs, targets, image)))
    for name, values in terms.items():
        _require(values.shape == image.shape[:1], f"the loss {name} has shape {values.shape}, not one per example")
        _require(np.isfinite(values).all(), f"the loss {name} is not finite")
        _require(np.allclose(values[-1], alone[name], 1e-3, 1e-5), f"the loss {name} depends on other examples")


def _minimised(task: Task, outputs: Any, targets: Tensors, image: Tensor) -> Any:
    """The outputs themselves are trained, as if the network could yield anything."""
    free, optimizer = tf.nest.map_structure(tf.Variable, outputs), keras.optimizers.Adam()

    @tf.function(autograph=False)
    def step(rate: Tensor) -> None:
        with tf.GradientTape() as tape:
            terms = task.losses(tf.nest.map_structure(tf.identity, free), targets, image)
            loss = tf.reduce_sum(list(terms.values()))
        optimizer.learning_rate.assign(rate)
        variables = tf.nest.flatten(free)
        optimizer.apply(tape.gradient(loss, variables, unconnected_gradients="zero"), variables)

    optimizer.build(tf.nest.flatten(free))
    for rate in np.geomspace(0.3, 0.003, _STEPS, dtype=np.float32):
        step(tf.constant(rate))
    return tf.nest.map_structure(tf.identity, free)


def _check_prediction(task: Task, prediction: Prediction, example: Example, class_ids: Any) -> None:
    predictions = task.predictions
    _require(not any(predictions.differences(prediction, prediction).values()), "a prediction differs from itself")
    trimmed = predictions.trim(prediction)
    entry = predictions.entry(trimmed, class_ids, predictions.min_score)
    try:
        json.dumps({key: value for key, value in entry.items() if not hasattr(value, "save")}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"a prediction's entry is not plain values: {error}") from None
    # `predict` has no data, so its examples come without fields.
    draw(predictions.as_labels(example.replace(fields=(), labels={}), trimmed, predictions.min_score))
