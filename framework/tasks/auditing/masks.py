"""The auditor of masks."""

import numpy as np

from framework.core.example import Example
from framework.tasks.auditing.base import Auditor, Doubt, Training
from framework.tasks.predictions import Prediction, Predictions

_EDGE = 2  # pixels: label and model never agree on where exactly an edge runs
_LONGEST = 1024  # a larger mask is sampled
_SPREADS = (0.01, 0.15)  # of a region's side, as a share of the image's


class MaskAuditor(Auditor):
    """Besides the loss, it looks for solid regions that the model gives another class, which a mean would hide."""

    def __init__(self, predictions: Predictions) -> None:
        super().__init__(predictions, "wrong_mask")
        self._regions: list[tuple[float, str | None, dict[str, object] | None]] = []

    def add(self, record: int, prediction: Prediction, example: Example, loss: float) -> None:
        super().add(record, prediction, example, loss)
        names, step = self.predictions.problem.class_names, -(-max(prediction["mask"].shape) // _LONGEST)
        given, said = (np.asarray(mask)[::step, ::step, 0] for mask in (example.mask, prediction["mask"]))
        differs, known = (given >= 0) & (given != said), max(int((given >= 0).sum()), 1)
        if not differs.any():
            self._regions.append((0.0, None, None))
            return
        solid = _eroded(differs)
        pairs = given.astype(np.int64) * len(names) + said
        commonest = int(np.bincount(pairs[solid if solid.any() else differs]).argmax())
        share = round(float((pairs == commonest).sum() / known), 4)
        suggestion = {"class": names[commonest % len(names)], "share": share}
        self._regions.append((float(np.sqrt(solid.sum() / known)), names[commonest // len(names)], suggestion))

    def doubts(self, training: Training) -> dict[int, list[Doubt]]:
        by_region = self.outlying([side for side, _, _ in self._regions], training, _SPREADS).tolist()
        rows = zip(super().doubts(training).items(), by_region, self._regions, strict=True)
        return {
            record: [Doubt(max(by_loss.score, score), self.kind, label, suggestion)]
            for (record, (by_loss,)), score, (_, label, suggestion) in rows
        }


def _eroded(region: np.ndarray) -> np.ndarray:
    for _ in range(_EDGE):
        around = np.pad(region, 1, "edge")
        region = region & around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    return region
