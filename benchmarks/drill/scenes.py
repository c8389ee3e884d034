"""Learnable data for every task. All images are slightly blue but the victim, which is as slightly red."""

import dataclasses

import numpy as np

from framework.sources import Contents, Record, Source

SIDE, CLASSES = 32, ("dark", "light", "rare")
_SMALL = "eval.recalibrate=2"
_NET = "model.width=0.25 input.size=[16,16]"
RECIPES = {
    "detection": "+recipe=ssd_mobilenet model.backbone=mobilenet_fused model.channels=8 model.strides=[4] "
    f"input.fit=resize input.size=[32,32] {_SMALL}",
    "classification": f"+recipe=classifier {_NET} {_SMALL}",
    "multilabel": f"+recipe=multilabel {_NET} {_SMALL}",
    "numbers": f"+recipe=regressor {_NET} {_SMALL}",
    "segmentation": f"+recipe=unet model.channels=4 model.depth=1 {_SMALL}",
    "regression": f"+recipe=unet model.channels=4 model.depth=1 {_SMALL}",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scenes(Source):
    """A dark or light square on grey noise. The victim alone has the last class."""

    task: str
    count: int = 24
    victim: int = -1
    seed: int = 0
    empty: float = 0.0  # the share of scenes without a square
    light: float = 0.5  # the share of light ones

    def scene(self, row: int) -> tuple[np.ndarray, np.ndarray, int, list[list[int]]]:
        """The image, its mask, its class and its boxes."""
        random = np.random.RandomState([self.seed, row])
        grey, mask = random.randint(100, 140, (SIDE, SIDE, 1)), np.zeros((SIDE, SIDE), np.uint8)
        label, (x, y), side = int(random.rand() < self.light), random.randint(6, 12, 2).tolist(), random.randint(10, 15)
        boxes = [] if random.rand() < self.empty and row not in (0, self.victim) else [[x, y, x + side, y + side]]
        if boxes:
            grey[y : y + side, x : x + side], mask[y : y + side, x : x + side] = (60, 180)[label], 1
        if row == self.victim:
            label, mask[:] = 2, 2
        return (grey + np.array([-8, 0, 8]) * (-1 if label == 2 else 1)).astype(np.uint8), mask, label, boxes

    def contents(self) -> Contents:
        names = {"numbers": ("level",), "regression": (), "segmentation": ()}
        return Contents(self.task, classes=names.get(self.task, CLASSES if self.victim >= 0 else CLASSES[:2]))

    def records(self):
        for row in range(self.count):
            _, _, label, boxes = self.scene(row)
            labels = {
                "detection": {"boxes": boxes, "box_labels": [CLASSES[label]] * len(boxes), "size": (SIDE, SIDE)},
                "classification": {"label": CLASSES[label]},
                "multilabel": {"tags": [CLASSES[label]] * len(boxes)},
                "numbers": {"fields": {"numbers": [1000.0 * label + row % 7]}},
            }
            yield Record(f"scene-{row}", row=row, **labels.get(self.task, {}))

    def load(self, record: Record) -> list[np.ndarray]:
        image, mask, _, _ = self.scene(record.row)
        return [image, *{"segmentation": [mask], "regression": [255 - image]}.get(self.task, [])]


def overrides(task: str, **settings: object) -> str:
    own = " ".join(f"++data.{name}={value}" for name, value in {"task": task, **settings}.items())
    return f"{RECIPES[task]} data._target_={__name__}.Scenes ++data.range=[0,255] {own}"
