"""Keras's own optimizers, schedules, callbacks and metrics, and a user's, as constructor calls in the config."""

import functools
import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, first_line, suggest
from framework.core.lazy import keras
from framework.core.schema import as_mapping, function_named, locate
from framework.runs.trust import RUN_FOLDER, is_trusted, names_a_function

# Keras's parts that would steer a run with state that a resume loses, or that do a job of ours.
STEERING = {
    "EarlyStopping": "Set train.patience, and eval.metric for the score that it watches.",
    "LearningRateScheduler": "Set optimizer.schedule, or give a Keras schedule as optimizer.keras.learning_rate.",
    "ReduceLROnPlateau": "Set optimizer.schedule=stepped and optimizer.milestones, or stop with train.patience.",
    "BackupAndRestore": "Every run can be resumed: set train.checkpoint_every.",
    "SwapEMAWeights": "Set optimizer.average: the averaged weights are the ones evaluated.",
}
COUNTING_METRICS = {"TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives"}
# These tell one class from the rest, and take a setting of ours, `positive`, that names it.
BINARY_METRICS = COUNTING_METRICS | {
    *("AUC", "Precision", "Recall", "F1Score", "FBetaScore", "BinaryAccuracy", "binary_accuracy", "BinaryIoU"),
    *("PrecisionAtRecall", "RecallAtPrecision", "SensitivityAtSpecificity", "SpecificityAtSensitivity"),
}
_SCHEDULE = "keras.optimizers.schedules.CosineDecay"
_LOSS_SCALING = "Set runtime.precision=mixed_float16, which scales the loss under any optimizer."


def check_keras_parts(optimizer: Any, callbacks: Mapping[str, Any]) -> None:
    """Little is made yet: a variable would start TensorFlow before a cluster can, and a callback may open files."""
    if optimizer is not None:
        _optimizer_class(optimizer)
        if isinstance(schedule := optimizer.get("learning_rate"), Mapping):
            _target(schedule, "optimizer.keras.learning_rate", _SCHEDULE)
            _nested_target(schedule, "optimizer.keras.learning_rate")
    for name, values in callbacks.items():
        if _callback_class(values, f"callbacks.{name}") is keras.callbacks.ModelCheckpoint:  # it judges its file's name
            make_callback(values, f"callbacks.{name}", Path())


def make_optimizer(values: Mapping[str, Any], rate: float) -> Any:
    defaults = {"learning_rate": float(rate)} if takes_a_rate(values) else {}
    return _call(_optimizer_class(values), {**defaults, **values}, "optimizer.keras")


def takes_a_rate(optimizer: Mapping[str, Any]) -> bool:
    """`MultiOptimizer` does not: each optimizer inside it comes with its own."""
    parameters = inspect.signature(_optimizer_class(optimizer)).parameters.values()
    return any(one.name == "learning_rate" or one.kind is one.VAR_KEYWORD for one in parameters)


def make_callback(values: Mapping[str, Any], where: str, run_folder: Path) -> Any:
    texts = {key: value.replace(RUN_FOLDER, str(run_folder)) for key, value in values.items() if isinstance(value, str)}
    return _call(_callback_class(values, where), {**values, **texts}, where)


def with_files_in_run(callback: Mapping[str, Any]) -> dict[str, Any]:
    """Its relative paths start from the run's folder, and not from the working folder."""
    is_board = callback["_target_"] == "keras.callbacks.TensorBoard"
    values = ({"log_dir": "logs"} if is_board else {}) | dict(callback)
    for key in ("filename", "filepath", "log_dir"):
        if isinstance(path := values.get(key), str) and RUN_FOLDER not in path and "://" not in path:
            values[key] = os.path.join(RUN_FOLDER, path)  # noqa: PTH118 (an absolute path stays as it is)
    return values


def make_metric(values: Mapping[str, Any], where: str) -> Any:
    """From a Keras metric's class, a scorer's class, or a function `fn(y_true, y_pred)`, whose mean is taken."""
    target = metric_target(values, where)
    values = _without_positive(target, values)
    if isinstance(target, type):
        return _call(target, values, where)
    return _call(keras.metrics.MeanMetricWrapper, {**values, "fn": values["_target_"]}, where)


def keras_names(target: Any) -> set[str]:
    """Of a function of Keras's, or of those of Keras's classes that a class is or extends."""
    kinds = target.__mro__ if isinstance(target, type) else [target]
    return {
        getattr(kind, "__name__", "") for kind in kinds if str(getattr(kind, "__module__", "")).startswith("keras.")
    }


def _without_positive(target: Any, values: Mapping[str, Any]) -> Mapping[str, Any]:
    if not keras_names(target) & BINARY_METRICS:
        return values
    return {key: value for key, value in values.items() if key != "positive"}


def is_scorer(metric: Any) -> bool:
    """Whether it takes one example's prediction at a time, as a task's own scorer does."""
    return hasattr(metric, "add") and hasattr(metric, "result") and not hasattr(metric, "update_state")


def _optimizer_class(values: Any) -> type:
    where = "optimizer.keras"
    example = "keras.optimizers.Lion"
    if _target(values, where, example) is keras.optimizers.LossScaleOptimizer or values.get("loss_scale_factor"):
        raise ConfigError(f"{where} expects a scaled loss, and gets the true gradient.", _LOSS_SCALING)
    if values.get("use_ema") and not values.get("ema_overwrite_frequency"):
        raise ConfigError(f"{where}.use_ema keeps an average that nothing would use.", STEERING["SwapEMAWeights"])
    return _subclass(keras.optimizers.Optimizer, example, values, where)


def _callback_class(values: Any, where: str) -> type:
    example = "keras.callbacks.CSVLogger"
    cls = _target(values, where, example)
    for name, advice in STEERING.items():
        if isinstance(cls, type) and issubclass(cls, getattr(keras.callbacks, name)):
            raise ConfigError(f"{where}: {name} would steer the run, and a resume would not be exact.", advice)
    return _subclass(keras.callbacks.Callback, example, values, where)


def metric_target(values: Any, where: str) -> Any:
    target = _target(values, where, "keras.metrics.AUC")
    if inspect.isfunction(target) or (isinstance(target, type) and is_scorer(target)):
        return target
    return _subclass(keras.metrics.Metric, "keras.metrics.AUC", _without_positive(target, values), where)


def _target(values: Any, where: str, example: str) -> Any:
    if "_target_" not in as_mapping(values, where):
        raise ConfigError(f"{where} has no _target_.", f"Set {where}._target_ to a class, such as {example}.")
    return locate(values["_target_"], f"{where}._target_")


def _subclass(base: type, example: str, values: Any, where: str) -> type:
    cls = _target(values, where, example)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ConfigError(
            f"{where}._target_: {values['_target_']} is not a Keras {base.__name__}.", f"Name one, such as {example}."
        )
    _check_arguments(cls, values, where)
    return cls


def _check_arguments(cls: type, values: Mapping[str, Any], where: str) -> None:
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]  # type: ignore[misc]
    named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    known = [one.name for one in named]
    if len(named) == len(parameters) or cls.__module__.startswith("keras.src.optimizers."):  # or it judges its **kwargs
        for key in values.keys() - {"_target_", *known}:
            raise ConfigError(f"{where}.{key} is not a setting of {cls.__name__}.", suggest(key, known, f"{where}."))
    if cls is keras.callbacks.LambdaCallback:  # it would keep a misspelt hook, uncalled
        for key in values:
            if key.startswith("on_") and not hasattr(cls, key):
                raise ConfigError(f"{where}.{key} is not a hook.", suggest(key, known, f"{where}."))
    for one in named:
        if one.default is one.empty and one.name not in (*values, "learning_rate"):
            raise ConfigError(f"{where} must state {one.name}.", f"Set {where}.{one.name}=...")


def _call(target: Any, values: Mapping[str, Any], where: str) -> Any:
    arguments = {key: _argument(value, f"{where}.{key}") for key, value in values.items() if key != "_target_"}
    try:
        return target(**arguments)
    except Exception as error:
        raise ConfigError(
            f"{where} cannot be made: {type(error).__name__}: {first_line(error)}",
            f"Its settings are the arguments of {values['_target_']}.",
        ) from None


def _argument(value: Any, where: str) -> Any:
    if isinstance(value, str) and names_a_function(where):
        return function_named(value, where)
    if isinstance(value, list):
        return [_argument(item, f"{where}.{place}") for place, item in enumerate(value)]
    if not (isinstance(value, Mapping) and "_target_" in value):
        return value
    target, values = _nested_target(value, where), dict(value)
    is_partial = values.pop("_partial_", False)  # as in Hydra: the function itself, with these arguments bound
    return _call(functools.partial(functools.partial, target) if is_partial else target, values, where)


def _nested_target(value: Mapping[str, Any], where: str) -> Any:
    if is_trusted(str(value["_target_"])):  # a saved config may name these unasked, so they cannot be just anything
        return _subclass(keras.optimizers.schedules.LearningRateSchedule, _SCHEDULE, value, where)
    return function_named(value["_target_"], f"{where}._target_")
