"""Each class's threshold for `predict` and `export`. It is fitted on val and on nothing else."""

import dataclasses
import functools
import shlex
from typing import Any

import numpy as np

from framework.core.console import count, say, table, warn
from framework.core.errors import ConfigError, DataError, join_truncated, suggest
from framework.core.intervals import wilson
from framework.core.schema import Config
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.predict.inference import Inference
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.progress import Progress
from framework.plan.resolved import ResolvedPlan
from framework.reports.pages import cell
from framework.runs.curves import read_curves
from framework.runs.run import Run
from framework.runs.saved_config import differences
from framework.tasks.curves import Curve, reaches
from framework.tasks.detection.predictions import BoxPredictions
from framework.tasks.multilabel.predictions import TagPredictions
from framework.tasks.predictions import Prediction, Predictions
from framework.workflows.min_score import MIN_SCORE_HELP, MinScore, Rule, Rules, as_text, lowest_score, rules_in
from framework.workflows.opening import Amend, open_evaluator, plan_of
from framework.workflows.scoring import as_trained, index_for_trained, refuse_other_classes

__all__ = ["MIN_SCORE_HELP", "MinScore", "Thresholds", "lowest_score", "thresholds_for"]

_FEW = 20  # objects: with fewer, a single one moves recall by more than 0.05
_LISTED = 30  # classes
_CHANGES_PREDICTIONS = ("task.", "model.", "input.", "augment")
_UNLABELLED, _NEVER_FOUND, _OUT_OF_REACH, _TOO_FEW = "none in val", "never found", "target not reached", "few in val"
_WARNINGS = {
    _UNLABELLED: "val has no {names}, so there is nothing to fit, and the default threshold is used.",
    _NEVER_FOUND: "no {names} is found in val, so there is nothing to fit, and the default threshold is used.",
    _OUT_OF_REACH: "no threshold reaches the target for {names}, so the one that comes nearest is used.",
    _TOO_FEW: f"val has fewer than {_FEW} of {{names}}, so new images may fall well short of the figures above.",
}


@dataclasses.dataclass(frozen=True)
class Choice:
    """One class's threshold, and what it gives on val where that is known."""

    threshold: float
    precision: float | None = None
    recall: float | None = None
    count: int | None = None
    note: str | None = None


@dataclasses.dataclass(frozen=True)
class Thresholds:
    predictions: Predictions
    asked: str | None
    classes: dict[str, Choice]  # empty where predictions have no thresholds by class
    least: float  # the lowest of them

    @property
    def by_class(self) -> dict[str, float]:
        return {name: choice.threshold for name, choice in self.classes.items()}

    def apply(self, prediction: Prediction) -> Prediction:
        """Objects below their class's threshold are dropped. Tags keep their probabilities."""
        if isinstance(self.predictions, TagPredictions):
            return prediction | {"thresholds": self._values}
        if isinstance(self.predictions, BoxPredictions):
            is_kept = self.predictions.is_confident(prediction, self._values)
            return {name: values[is_kept] for name, values in prediction.items()}
        return prediction

    def document(self) -> dict[str, Any]:
        classes = {name: dataclasses.asdict(choice) for name, choice in self.classes.items()}
        return {"asked": self.asked, "classes": classes}

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return np.array(list(self.by_class.values()), np.float32)


def thresholds_for(
    run: Run, inference: Inference, asked: MinScore, amend: Amend = dict, trust: bool = False
) -> Thresholds:
    """It says what it chose, unless nothing was asked. `amend` is that which the inference was opened with."""
    rules, predictions, names = rules_in(asked), inference.predictions, inference.problem.class_names
    default = rules.get(None, Rule("score", predictions.min_score))
    if not isinstance(predictions, BoxPredictions | TagPredictions):
        if default.goal != "score" or rules.keys() - {None}:
            raise ConfigError(
                f"--min-score {as_text(rules)} does not suit this run: thresholds are found for boxes and tags.",
                "Leave it out.",
            )
        return Thresholds(predictions, as_text(rules) or None, {}, default.value)
    for name in rules:
        if name is not None and name not in names:
            raise ConfigError(
                f"--min-score names {name}, which is not a {inference.task.noun} of {run}.", suggest(name, names)
            )

    each = {name: rules.get(name, default) for name in names}
    choices = _choices(run, inference, each, _config_of(run, inference, amend), trust)
    least = min(choice.threshold for choice in choices.values())
    thresholds = Thresholds(predictions, as_text(rules) or None, choices, least)
    if rules:
        _tell(thresholds, rules, inference.task.noun)
        if inference.scores.get("model_labelled"):
            warn("val is all model-labelled, so these figures are agreement with a model, and no true scores.")
    return thresholds


def _config_of(run: Run, inference: Inference, amend: Amend) -> Config:
    """With the settings that options such as `--max-detections` change."""
    config = amend(run.config)
    for key in config["task"].keys() & {"max_detections", "min_score"}:
        config["task"][key] = getattr(inference.task, key, config["task"][key])
    return config


def _choices(run: Run, inference: Inference, rules: dict[str, Rule], config: Config, trust: bool) -> dict[str, Choice]:
    """Stored curves hold for the run's own settings. Without them val is scored again, but only to fit to it."""
    changed = [key for key in differences(run.config, config) if key.startswith(_CHANGES_PREDICTIONS)]
    curves = [] if changed else read_curves(run.folder, inference.notes["step"])
    stored = {} if changed else inference.scores.get("per_class", {})
    choices = {
        name: _stored_best(stored[name], inference.predictions.min_score)
        for name, rule in rules.items()
        if rule.goal == "best" and isinstance(inference.predictions, BoxPredictions) and name in stored
    }
    to_fit = [rule for name, rule in rules.items() if rule.goal != "score" and name not in choices]
    if to_fit and not inference.scores.get("records"):
        raise ConfigError(
            f"{run} had no validation split, so there is nothing to fit {to_fit[0]} on.",
            "Give a score from 0 to 1, or train with data.val_fraction=0.2",
        )
    if to_fit and not curves:
        why = f"{join_truncated(changed)} changed" if changed else f"{run} stores no curves"
        curves = _scored_again(run, inference, config, trust, why)
    for number, (name, rule) in enumerate(rules.items()):
        if name not in choices:
            choices[name] = _fitted(rule, curves[number], inference.predictions) if curves else Choice(rule.value)
    return {name: choices[name] for name in rules}


def _stored_best(scores: dict[str, Any], default: float) -> Choice:
    threshold, objects = scores.get("threshold"), scores["count"]
    note = _note(threshold is not None, objects, True)
    return Choice(threshold or default, scores.get("precision"), scores.get("recall"), objects, note)


def _fitted(rule: Rule, curve: Curve, predictions: Predictions) -> Choice:
    match rule.goal:
        case "score":
            return Choice(rule.value, *curve.at(rule.value), curve.count)
        case "recall":
            found = curve.for_recall(rule.value)
        case "precision":
            found = curve.for_precision(rule.value)
        case _:
            found = curve.for_best_f1()
    floor = predictions.least_score if isinstance(predictions, BoxPredictions) else 0.0  # val says nothing below it
    threshold = predictions.min_score if found is None else max(found, floor)
    precision, recall = curve.at(threshold)
    is_reached = bool(reaches((precision if rule.goal == "precision" else recall) or 0, rule.value))
    return Choice(threshold, precision, recall, curve.count, _note(found is not None, curve.count, is_reached))


def _note(is_fitted: bool, objects: int, is_reached: bool) -> str | None:
    if not is_fitted:
        return _NEVER_FOUND if objects else _UNLABELLED
    if not is_reached:
        return _OUT_OF_REACH
    return _TOO_FEW if objects < _FEW else None


def _scored_again(run: Run, inference: Inference, config: Config, trust: bool, why: str) -> list[Curve]:
    say(f"thresholds: {why}, so val is scored again.")
    best, latest = run.best(), run.checkpoints.latest()
    advice = "If the data has moved, add data.root=YOUR_COPY. Scores, as in --min-score 0.4, need no data."
    try:
        plan = as_trained(run, plan_of(run.config, trust, lambda _: config), best.notes)
        plan = dataclasses.replace(plan, runtime=inference.plan.runtime)
        resolved = ResolvedPlan.of(plan, index_for_trained(run, plan, best.notes))
    except (ConfigError, DataError) as error:
        raise type(error)(f"val cannot be scored: {str(error).splitlines()[0]}", advice) from None
    refuse_other_classes(run, best.notes, resolved.index)
    if changes := run.data_changes(resolved.index):
        warn("the data has changed since the run, so this is not quite the val that it was scored on.")
    if not len(resolved.index.scorable("val")):
        raise DataError("the data has no validation record that is new to the weights.", advice)
    quarantine = Progress.from_notes(latest.notes).quarantined if latest and not changes else []
    try:
        with memory_advice():
            evaluator, state = open_evaluator(resolved, best, Devices.start(plan.runtime))
            evaluator.score(state, "val", quarantine)
    except EvaluationError:
        raise DataError("a record of val cannot be scored.", f"To see why: {run.command('evaluate')}") from None
    if not (curves := evaluator.curves()):
        raise ConfigError("this task's scorer keeps no curves to fit a threshold to.", "Give a score from 0 to 1.")
    return curves


def _tell(thresholds: Thresholds, rules: Rules, noun: str) -> None:
    choices, is_fitted = thresholds.classes, any(rule.goal != "score" for rule in rules.values())
    typed = ",".join(f"{name}={threshold}" for name, threshold in thresholds.by_class.items())
    if all(choice.count is None for choice in choices.values()):
        used = typed if rules.keys() - {None} else thresholds.asked
        say(f"thresholds: {used}. The run has no precision or recall on val for this.")
        return
    listed = sorted(choices, key=lambda name: choices[name].note is None)[:_LISTED]
    rows = [_row(name, choice) for name, choice in choices.items() if name in listed]
    say(f"thresholds for {thresholds.asked}, and what they give on val:")
    say(table((noun, "threshold", "precision", "recall (95% interval)", "count", ""), rows))
    if len(choices) > len(rows):
        say(f"  and {count(len(choices) - len(rows), noun)} more")
    if is_fitted:
        say(f"  the same as: --min-score {shlex.quote(typed)}")
    for note, warning in _WARNINGS.items():
        if names := [name for name, choice in choices.items() if choice.note == note]:
            warn(warning.format(names=join_truncated(names)))


def _row(name: str, choice: Choice) -> tuple[object, ...]:
    precision, recall = "-" if choice.precision is None else f"{choice.precision:.3f}", "-"
    if choice.recall is not None and choice.count:
        low, high = wilson(choice.recall, choice.count)
        recall = f"{choice.recall:.3f} ({low:.2f} to {high:.2f})"
    return name, f"{choice.threshold:g}", precision, recall, cell(choice.count), choice.note or ""
