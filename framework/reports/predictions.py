"""A prediction, drawn as its labels would be."""

from PIL import Image

from framework.core.example import Example
from framework.reports.drawing import draw
from framework.tasks.base import Prediction


def draw_prediction(example: Example, prediction: Prediction, min_score: float, side: int | None) -> Image.Image:
    if "boxes" in prediction:
        shown = prediction["scores"] >= min_score
        found = example.replace(boxes=prediction["boxes"][shown], classes=prediction["classes"][shown])
        return draw(found, side, prediction["scores"][shown])
    if "probabilities" in prediction:
        return draw(example.replace(label=prediction["probabilities"]), side)
    return draw(example.replace(**prediction), side)
