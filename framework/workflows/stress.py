"""Scoring a trained model as its images get worse, to find what it is brittle to."""

import dataclasses
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from framework.core.console import progress, say
from framework.core.errors import DataError, NumericError
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import BYTE, Range, is_bounded
from framework.core.schema import dump, dump_target
from framework.core.shell import override
from framework.engine.devices.devices import Devices
from framework.engine.network.network import ModelState, Network
from framework.engine.predict.record_predictor import EvaluationError
from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.plan.resolved import ResolvedPlan
from framework.runs.documents import Scores, StressCurve, StressLevel
from framework.transforms import Affine, Blur, Brightness, Hue, JpegQuality, Noise, Params, PixelTransform, Transform
from framework.workflows.perturbation import Drop, Measured, StageEvaluator
from framework.workflows.sweeps.statistics import possible, usual_limits

_EVERYDAY = 3  # of the four levels. Any model may fail at the last, which only completes the curve
_LEARNT = 0.1  # of the way from a blind guess to a perfect score


class _Stress(NamedTuple):
    name: str
    unit: str
    amounts: tuple[float, ...]


_STRESSES = (
    _Stress("blur", "sigma, in pixels", (0.5, 1, 1.5, 3)),
    _Stress("noise", "deviation, of the range", (0.02, 0.05, 0.1, 0.2)),
    _Stress("brightness", "of the range, up and down", (0.05, 0.1, 0.2, 0.4)),
    _Stress("hue", "of the colour wheel", (0.03, 0.08, 0.15, 0.33)),
    _Stress("scale", "times larger and smaller", (1.1, 1.25, 1.5, 2)),
    _Stress("rotation", "degrees", (5, 10, 20, 45)),
    _Stress("jpeg", "100 less the quality", (30, 60, 80, 95)),
)


def _stage_for(name: str, amount: float, bounds: Range) -> tuple[Transform, list[dict[str, float]]]:
    """A stage that draws up to the amount, and the draws that are just that amount, in each direction that is tried."""
    match name:
        case "blur":
            return Blur(sigma=(0.1, amount), probability=0.5), [{"sigma": amount}]
        case "noise":
            return Noise(input_range=bounds, deviation=(0, amount)), [{"deviation": amount}]
        case "brightness":
            return Brightness(input_range=bounds, max_delta=amount), [{"delta": amount}, {"delta": -amount}]
        case "hue":
            return Hue(input_range=bounds, max_delta=amount), [{"delta": amount}]
        case "scale":
            zoom = Affine(degrees=0, scale=(round(1 / amount, 2), amount), shift=0, fill="edge")
            return zoom, [{"scale": amount}, {"scale": 1 / amount}]
        case "rotation":
            return Affine(degrees=amount, scale=(1, 1), shift=0, fill="edge"), [{"degrees": amount}]
        case _:
            return JpegQuality(input_range=bounds, quality=(100 - int(amount), 100)), [{"quality": 100 - amount}]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pinned(Transform):
    """A stage with some of its draws given."""

    stage: Transform
    draws: dict[str, float]

    @property
    def geometric(self) -> bool:  # type: ignore[override]
        return self.stage.geometric

    def draw(self, key: Tensor) -> Params:
        drawn = self.stage.draw(key)
        return drawn | {name: tf.cast(value, drawn[name].dtype) for name, value in self.draws.items()}

    def apply(self, example: Example, params: Params) -> Example:
        return self.stage.apply(example, params)


def stress(resolved: ResolvedPlan, network: Network, state: ModelState, records: np.ndarray, scores: Scores) -> Scores:
    """What it adds to the plain `scores` of these records."""
    curves = _curves(resolved, network, state, records)
    if evidence := unlearnt(scores):
        curves = [curve | {"brittle": False} for curve in curves]
    return {"stress": curves, "brittle": [curve["name"] for curve in curves if curve["brittle"]], "unlearnt": evidence}


def unlearnt(scores: Scores) -> str | None:
    """What shows that a model does hardly better than one that never sees the image. It has no score to lose."""
    name, blind = _blind_score(scores)
    if scores.get(name) is None or scores[name] - blind >= _LEARNT * (1 - blind):
        return None
    return f"its {name} is {scores[name]:.3f}, where a blind guess gets {blind:.3f}"


def _blind_score(scores: Scores) -> tuple[str, float]:
    """The name of a score whose best is 1, and what guessing would get."""
    if name := next((name for name in scores if name.endswith("map50") or name == "r2"), None):
        return name, 0.0
    if "micro_f1" in scores:  # a random ranking's precision is the share of the images that have the tag
        shares = [tag["count"] / scores["records"] for tag in scores["per_class"].values() if tag["count"]]
        return "map", statistics.fmean(shares or [0])
    name, matrix = (
        "accuracy" if "accuracy" in scores else "pixel_accuracy",
        np.array(scores.get("confusion_matrix", [[]]), float),
    )
    if np.count_nonzero(matrix.sum(1)) < 2:
        return name, 0.0
    return name, float(
        matrix.sum(0) @ matrix.sum(1) / matrix.sum() ** 2
    )  # naming each class as often as the model does


def _curves(resolved: ResolvedPlan, network: Network, state: ModelState, records: np.ndarray) -> list[StressCurve]:
    plan, reader, bounds = resolved.plan, open_reader(resolved), resolved.index.range
    evaluator = StageEvaluator(resolved, evaluation_pipeline(resolved, reader), network, Devices.start(plan.runtime))
    (plain, unmoved), (metric, direction) = evaluator.baselines(state, reader, records), plan.criterion
    if plain.score is None or unmoved.score is None:
        raise DataError(f"these records give no {metric}, so it cannot be stressed.", "Set eval.split or eval.metric.")
    sign = 1 if direction == "max" else -1
    limits = plan.task.score_limits.get(metric) or usual_limits(plain.score, sign)

    def drops_under(kind: _Stress) -> Iterator[tuple[float, Drop]]:
        for amount in kind.amounts:
            stage, draws = _stage_for(kind.name, amount, bounds)
            pinned = [evaluator.under(_Pinned(stage=stage, draws=values), reader, records) for values in draws]
            try:
                found = [perturbed.measure(state, records) for perturbed in pinned]
            except EvaluationError:
                raise NumericError(f"the model fails, or gives a NaN, under {kind.name} of {amount:g}.") from None
            if all(measured.score is not None for measured in found):  # a zoom may leave nothing to score
                yield amount, Drop.between(unmoved if stage.geometric else plain, _mean_of(found), sign)

    curves: list[StressCurve] = []
    for kind in progress("stress", _STRESSES, " kinds"):
        everyday = kind.amounts[_EVERYDAY - 1]
        stage, _ = _stage_for(kind.name, everyday, BYTE)
        if isinstance(stage, PixelTransform) and not is_bounded(bounds):
            say(f"stress: {kind.name} is left out, since the pixels have no finite range.")
            continue
        drops = dict(drops_under(kind))
        levels = [_level(amount, drop, plain.score, sign, limits) for amount, drop in drops.items()]
        brittle = any(drop.is_failure for amount, drop in drops.items() if amount <= everyday)
        teacher = _override_adding(kind.name, stage, resolved)
        curves.append({"name": kind.name, "unit": kind.unit, "levels": levels, "brittle": brittle, "stage": teacher})
    return curves


def _mean_of(found: list[Measured]) -> Measured:
    each = [measured.by_record for measured in found if measured.by_record is not None]
    score = statistics.fmean(measured.score or 0 for measured in found)
    return Measured(score, np.mean(each, 0) if len(each) == len(found) else None)


def _level(amount: float, drop: Drop, plain: float, sign: int, limits: Range) -> StressLevel:
    score = plain + possible(-sign * drop.size, plain, limits)
    level = StressLevel(amount=amount, score=score, drop=drop.size, low=None, high=None)
    if drop.margin is not None:
        bounds = drop.size - drop.margin, drop.size + drop.margin
        level["low"], level["high"] = (0.0 - sign * possible(-sign * bound, plain, limits) for bound in bounds)
    return level


def _override_adding(name: str, stage: Transform, resolved: ResolvedPlan) -> str:
    """It goes after the last stage that leaves pixels a finite range."""
    stages, bounds = resolved.plan.augment, resolved.index.range
    place: dict[str, str] = {}
    for other, present in stages.items():
        if not is_bounded(present.range_after(bounds)):
            place = {"before": other}
            break
        bounds = present.range_after(bounds)
    if isinstance(stage, PixelTransform):
        stage = dataclasses.replace(stage, input_range=bounds)
    while name in stages:
        name = f"more_{name}"
    defaults = {field.name: dump(field.default) for field in dataclasses.fields(stage)}
    settings = {key: value for key, value in dump_target(stage).items() if value != defaults.get(key)}
    return override(f"+augment.{name}", settings | place)
