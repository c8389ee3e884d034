"""cleanlab on the same model's outputs. Each ranking is a score for each record, the highest for the worst."""

from collections.abc import Sequence

import numpy as np
from cleanlab import rank
from cleanlab.object_detection import rank as box_rank

from framework.tasks.detection.ranking import ImageResult


def class_rankings(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    return {
        f"cleanlab, {method}": -rank.get_label_quality_scores(labels, probabilities, method=method)
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    }


def box_rankings(frames: Sequence[ImageResult], classes: int) -> dict[str, np.ndarray]:
    """It trusts only scores above 0.95, which ours, as estimates of IoU, hardly reach. So it also gets them raised."""
    labels = [{"bboxes": frame.truth, "labels": frame.truth_classes} for frame in frames]

    def ranking(factor: float) -> np.ndarray:
        predictions = []
        for frame in frames:
            rows = np.column_stack([frame.boxes, (frame.scores * factor).clip(0, 1)])
            by_class = np.empty(classes, object)
            for number in range(classes):
                by_class[number] = rows[(frame.classes == number) & (frame.scores >= 0.05)]
            predictions.append(by_class)
        return -box_rank.get_label_quality_scores(labels, predictions, verbose=False)

    return {f"cleanlab, scores x {factor:g}": ranking(factor) for factor in (1, 1.25, 1.5, 2)}
