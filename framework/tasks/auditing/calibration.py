"""From raw evidence to chances, learnt from the audited data itself. `known` marks the rows to learn from."""

import numpy as np

_FEW = 10  # rows of a class, too few to say what is usual for it
_NEWTON_STEPS, _RIDGE, _CLASS_RIDGE = 20, 0.1, 0.5
_RAREST = 0.001  # no accident is taken to be rarer


def fitted_chances(values: np.ndarray, outcomes: np.ndarray, known: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Logistic regression of the outcomes on the values, for each class, drawn towards that of all classes."""
    inputs, chances = np.column_stack([values, np.ones(len(values))]), np.zeros(len(values))
    common = _regression(inputs[known], outcomes[known], np.zeros(2), _RIDGE)
    for number in np.unique(classes[known]):
        rows = known & (classes == number)
        chances[rows] = _sigmoid(inputs[rows] @ _regression(inputs[rows], outcomes[rows], common, _CLASS_RIDGE))
    return chances


def _regression(inputs: np.ndarray, outcomes: np.ndarray, prior: np.ndarray, ridge: float) -> np.ndarray:
    weights = prior
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(inputs @ weights)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge * np.eye(2)
        step = np.linalg.solve(curvature, inputs.T @ (outcomes - chances) - ridge * (weights - prior))
        weights = weights + step / max(np.abs(step).max(), 1)  # a full step overshoots on nearly pure outcomes
    return weights


def tail_chances(values: np.ndarray, known: np.ndarray, classes: np.ndarray, least_spread: float) -> np.ndarray:
    """The chance of so high a value in its class by accident: a logistic tail, and the share of others as high.

    Accidents thin out gradually. Values that stand together beyond a gap are faults, and do not excuse each other.
    """
    chances = np.ones(len(values))
    for number in np.unique(classes[known]):
        rows = known & (classes == number)
        own, usual = values[rows], np.sort(values[rows if rows.sum() >= _FEW else known])
        median, upper = np.quantile(usual, [0.5, 0.95])
        spread = max((upper - median) / np.log(19), least_spread)
        below = usual.searchsorted(own - spread)
        on_the_way = (below - usual.searchsorted((own + median) / 2 - spread)).clip(0)
        others = np.minimum(len(usual) - 1 - below, on_the_way)
        chances[rows] = _sigmoid((median - own) / spread) + others / len(usual) + _RAREST
    return chances


def beyond_trend(values: np.ndarray, causes: np.ndarray, known: np.ndarray) -> np.ndarray:
    inputs = np.column_stack([causes, np.ones(len(causes))])
    return np.asarray(values - inputs @ np.linalg.lstsq(inputs[known], values[known])[0])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-20, 20))))
