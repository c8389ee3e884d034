"""Weights that do not move, or do not hold what they should."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framework.checks.training.base import Moment, ProbingCheck, Rank, Symptom
from framework.checks.training.evidence import Evidence, Skill, accuracy_of, total_loss, weight_samples
from framework.checks.training.heads import Head
from framework.checks.training.probes import muted
from framework.checks.training.readings import row_count
from framework.checks.training.tracing import kind_of, upstream
from framework.core.console import count
from framework.core.errors import ConfigError, join_truncated
from framework.core.lazy import keras


@dataclasses.dataclass(frozen=True, kw_only=True)
class NothingTrains(ProbingCheck):
    """Every weight is frozen."""

    usual_action = "error"
    refusal = ConfigError
    advice = "Leave the head trainable: `trainable = False` on a model freezes all of its layers."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        model = evidence.model
        if model.weights and not model.trainable_weights and not evidence.has_own_step:
            message = f"nothing is trained: all {len(model.weights):,} of the model's weights are frozen."
            yield Symptom(message, {"trainable": 0}, subject="frozen", look_for=r"trainable\s*=\s*False")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NotCompiledAgain(ProbingCheck):
    """Layers were unfrozen after the step was compiled, so it still leaves them as they are."""

    moments = ("start", "epoch")
    advice = "Call model.compile(...) again after changing `trainable`, with a new optimizer."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        if weights := evidence.unoptimised():
            yield Symptom(
                f"{count(len(weights), 'weight')} became trainable after the model was compiled, and are still "
                f"frozen in its step: {join_truncated((weight.path for weight in weights), 3)}.",
                {"weights": len(weights)},
                subject="frozen",
                look_for=r"trainable\s*=\s*True",
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrozenUntrained(ProbingCheck):
    """Frozen layers hold their initial random values, as when pretrained weights were never loaded."""

    moments = ("start", "end")
    needs_loaded_weights = True
    advice = "Load the pretrained weights, and check that every name matched. Or leave these layers trainable."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        frozen = [layer for layer in evidence.layers if not layer.trainable and layer._trainable_variables]
        # Any training moves a bias or a batch norm's mean off zero.
        if not any(map(_has_zero_offset, frozen)):
            return
        drawn = [layer for layer in frozen if _is_newly_drawn(layer)]
        if not any(_has_zero_offset(layer) for layer in frozen if layer in drawn or _is_norm(layer)):
            return
        # One layer of random features is a method of its own, so it is judged by the outcome.
        if len(drawn) == 1 and (moment == "start" or not evidence.skill or evidence.skill.gain > 0.25):
            return
        if drawn := [layer for layer in evidence.weighted_layers if layer in drawn]:
            yield Symptom(
                f"pretrained weights were never loaded into {join_truncated((layer.name for layer in drawn), 4)}: "
                "they are frozen at their initial values, with random kernels and offsets of exactly 0.",
                {"untrained_layers": len(drawn), "frozen_layers": len(frozen)},
                subject="frozen",
                look_for=r"load_weights|\.restore\(|expect_partial|weights\s*=\s*None|trainable\s*=\s*False",
            )


def _is_norm(layer: Any) -> bool:
    return isinstance(layer, keras.layers.BatchNormalization)


def _has_zero_offset(layer: Any) -> bool:
    offset = getattr(layer, "moving_mean" if _is_norm(layer) else "bias", None)
    return offset is not None and not offset.numpy().any()


def _is_newly_drawn(layer: Any) -> bool:
    """Its kernel is spread as its initializer's draws are, unlike a filter that was set by hand."""
    initializer: Any = getattr(layer, "kernel_initializer", None) or getattr(layer, "depthwise_initializer", None)
    has_bias = getattr(layer, "bias", None) is not None
    if not hasattr(initializer, "seed") or (has_bias and not _has_zero_offset(layer)):
        return False
    kernel = layer._trainable_variables[0].numpy()
    fresh = np.asarray(initializer.from_config(initializer.get_config() | {"seed": 0})(kernel.shape))
    slack = 0.02 + 2 / kernel.size**0.5
    is_as_wide = abs(kernel.std() / fresh.std() - 1) < slack
    is_normal = "Normal" in type(initializer).__name__
    return bool(is_as_wide and (is_normal or abs(kernel).max() < (1 + slack) * abs(fresh).max()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RateTooLow(ProbingCheck):
    """The model has learnt next to nothing, and by the last step no weight will have moved by more than a trifle."""

    moments = ("epoch", "end")
    rank = Rank.MECHANISM
    advice = "Raise the learning rate: Adam usually takes 1e-3, and SGD 1e-2 or more."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        log = evidence.log
        planned = log.steps if moment == "end" else log.planned_steps
        if log.steps < 30 or not planned or (log.rate_may_rise and moment != "end"):
            return
        pairs = zip(log.first_weights, weight_samples(evidence.model.trainable_weights), strict=True)
        moved = max(_size(now - first) / max(_size(first), 0.05) for first, now in pairs)
        if moved * planned / log.steps >= 0.03 or not evidence.heads or Skill().including(evidence.heads).gain > 0.1:
            return  # a model that has converged moves little too
        if not evidence.skill or evidence.skill.gain >= 0.03:
            return
        if all(units.mean() < 0.98 for units in evidence.stuck.values()):  # or no rate would move them
            yield Symptom(
                f"the learning rate is too low: after {log.steps:,} steps the weights have barely moved, none by more "
                f"than {moved:.2g} of its size, and the model has learnt next to nothing.",
                {"steps": log.steps, "largest_change": moved},
                look_for=r"learning_rate|optimizers\.",
            )


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchNormLags(ProbingCheck):
    """The model has learnt, but its batch-norm statistics trail so far behind that inference is poor."""

    moments = ("validated", "end")
    rank = Rank.MECHANISM
    advice = "Lower the layers' momentum, as to 0.9, or train for more steps."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        norms = [layer for layer in evidence.layers if _is_norm(layer) and layer.trainable]
        momentum = max((layer.momentum for layer in norms), default=0)
        # In any run they trail at first. Speak early only if they still will at the end.
        will_trail = evidence.log.planned_steps and momentum**evidence.log.planned_steps > 0.5
        if not norms or not evidence.has_one_goal or (moment != "end" and not will_trail):
            return
        inference = total_loss(next(evidence.inferred(evidence.training)))
        if not inference > 1.3 * total_loss(evidence.heads) > 0:
            return
        if found := self._trial(evidence, norms):
            score, before, after = found
            split = "validation" if evidence.held_out is evidence.validation else "training"
            yield Symptom(
                f"the batch-norm statistics lag behind the weights, at a momentum of {momentum:g}: with fresh ones "
                f"after step {evidence.log.steps:,}, {split} {score} is {after:.3g} and not {before:.3g}.",
                {score: before, f"fresh_{score}": after, "momentum": momentum},
                look_for=r"BatchNormalization\(|applications\.",
            )

    @staticmethod
    def _trial(evidence: Evidence, norms: Sequence[Any]) -> tuple[str, float, float] | None:
        """On 64 examples, unless fewer leave no doubt."""
        stale: list[list[Head]] = []
        fresh: list[list[Head]] = []
        found = None
        for group in evidence.held_out[: math.ceil(64 / row_count(evidence.held_out[0]))]:
            stale += evidence.inferred([group])
            with evidence.trial(), muted():
                for layer in norms:
                    layer.momentum = 0.0
                evidence.forward(evidence.training[0], True, [])
                fresh.append(evidence.heads_for(group))
            found = _improvement(stale, fresh)
            if found and found[0] == "accuracy" and found[2] > found[1] + 0.5:
                break
        return found


def _improvement(stale: list[list[Head]], fresh: list[list[Head]]) -> tuple[str, float, float] | None:
    """A classifier that is merely less sure of itself has lost nothing."""
    before, after = (float(np.mean([total_loss(heads) for heads in passes])) for passes in (stale, fresh))
    if not before > 1.3 * after:
        return None
    accuracies = accuracy_of(stale), accuracy_of(fresh)
    if accuracies[0] is not None and accuracies[1] is not None:
        return ("accuracy", accuracies[0], accuracies[1]) if accuracies[1] > accuracies[0] + 0.12 else None
    skill = Skill().including(fresh[0])
    is_large = before > 2 * after and before - after > 0.25 * skill.shuffled / skill.examples
    return ("loss", before, after) if is_large else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class MemoryGrows(ProbingCheck):
    """The process holds more memory after nearly every epoch."""

    moments = ("epoch",)
    rank = None
    advice = "Look for a callback or a generator that keeps arrays, or builds a model or a tf.function each epoch."

    def examine(self, evidence: Evidence, moment: Moment) -> Iterator[Symptom]:
        memory = list(evidence.log.memory)
        growth = [later - earlier for earlier, later in itertools.pairwise(memory)]
        # Epochs that each read a part of the data fill a cache by degrees.
        is_filling = evidence.log.steps_per_epoch and "Cache" in map(kind_of, upstream(evidence.datasets[0]))
        if len(growth) < 4 or is_filling:
            return
        usual = float(np.median(growth))
        if usual > 2 and usual * len(growth) > 60 and min(np.quantile(growth, 0.2), *growth[-2:]) > usual / 3:
            yield Symptom(
                f"memory grows by about {usual:,.0f} MB each epoch: from {memory[0]:,.0f} to {memory[-1]:,.0f} MB over "
                f"the last {len(growth)}.",
                {"mb_each_epoch": usual},
                look_for=r"on_epoch_end|callbacks\s*=",
                curves={"MB": memory},
                axis="epoch",
            )
