"""Auditors of labels that describe the whole image: its class, its tags or its numbers."""

import numpy as np

from framework.core.example import Example
from framework.tasks.auditing.base import Auditor, Doubt, Training, as_score
from framework.tasks.predictions import Prediction, Predictions

# A cross-entropy has a scale of its own: 1.4 above the usual can be suspect, and 3.2 is, however noisy the rest.
_NATS = (0.3, 0.7)
_MOST_TAGS = 5  # in doubt, of one record


class _WholeImageAuditor(Auditor):
    def views(self, record: int, prediction: Prediction, example: Example, doubt: Doubt) -> dict[str, Example]:
        return {"": example}


class ClassAuditor(_WholeImageAuditor):
    """The suggestion is the likeliest other class, which is often the true one even after memorising."""

    def __init__(self, predictions: Predictions) -> None:
        super().__init__(predictions, "wrong_class")
        self._rivals: list[tuple[float, str | None, str | None]] = []

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        super().add(record, prediction, example, loss)
        names, label = self.predictions.problem.class_names, np.asarray(example.label)
        chances = prediction["probabilities"]
        rival = int(np.argmax(np.where(label > 0, -1, chances)))
        given, other = names[label.argmax()] if label.any() else None, None if label[rival] else names[rival]
        self._rivals.append((float(_nats(chances @ label)), given, other))

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        at_the_end = self.outlying([nats for nats, _, _ in self._rivals], training, _NATS)
        rows = zip(self.losses, np.maximum(at_the_end, self.resisted(training, _NATS)), self._rivals, strict=True)
        return {record: [Doubt(score, self.kind, given, other)] for record, score, (_, given, other) in rows}


class TagAuditor(_WholeImageAuditor):
    """A record is judged by the tag that the model disputes most."""

    def __init__(self, predictions: Predictions) -> None:
        super().__init__(predictions)
        self._disputed: list[list[tuple[float, str, bool]]] = []

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        super().add(record, prediction, example, loss)
        names, given = self.predictions.problem.class_names, np.asarray(example.tags) > 0.5
        nats = _nats(np.where(given, prediction["probabilities"], 1 - prediction["probabilities"]))
        self._disputed.append([(nats[n], names[n], given[n]) for n in np.argsort(-nats, kind="stable")[:_MOST_TAGS]])

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        tags = len(self.predictions.problem.class_names)  # the loss is their mean
        resisted = self.resisted({record: excess * tags for record, excess in training.items()}, _NATS)
        scores = np.maximum(self.outlying([own[0][0] for own in self._disputed], training, _NATS), resisted)
        return {
            record: [
                _about_tag(score, *first[1:]),
                *(_about_tag(min(score, float(as_score(nats / _NATS[1]))), name, given) for nats, name, given in rest),
            ]
            for record, score, (first, *rest) in zip(self.losses, scores.tolist(), self._disputed, strict=True)
        }


def _about_tag(score: float, name: str, is_given: bool) -> Doubt:
    if is_given:
        return Doubt(score, "spurious_tag", name, {"action": "remove", "class": name})
    return Doubt(score, "missed_tag", None, {"action": "add", "class": name})


def _nats(chances: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log(np.maximum(chances, 1e-12)))


class NumberAuditor(_WholeImageAuditor):
    """Each number's error is held against the usual error of that number."""

    def __init__(self, predictions: Predictions, spread: tuple[float, ...]) -> None:
        super().__init__(predictions, "wrong_number")
        self._spread, self._pairs = spread, list[tuple[np.ndarray, np.ndarray]]()

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        super().add(record, prediction, example, loss)
        self._pairs.append((np.array(example.numbers), prediction["numbers"]))

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        names, (given, said) = self.predictions.problem.class_names, np.array(self._pairs).transpose(1, 0, 2)
        errors = np.abs(said - given) / self._spread
        scores = np.stack([self.outlying(column, training, (0.01, np.inf)) for column in errors.T], 1)
        doubts: dict[int, list[Doubt]] = {}
        for row, (record, resisted) in enumerate(zip(self.losses, self.resisted(training).tolist(), strict=True)):
            doubts[record] = []
            for place, n in enumerate(np.argsort(-scores[row], kind="stable")):
                score = max(float(scores[row, n]), 0 if place else resisted)
                label, suggestion = ({names[n]: float(f"{values[row, n]:.7g}")} for values in (given, said))
                is_memorised = scores[row, n] < score / 2  # then the model can only repeat the label
                doubts[record].append(Doubt(score, self.kind, label, None if is_memorised else suggestion))
        return doubts
