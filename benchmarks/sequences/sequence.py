"""One case's commands, in a seeded order, with the rules that each must keep. It works in the current folder."""

import contextlib
import dataclasses
import io
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import binom

from benchmarks.sequences import layouts
from benchmarks.sequences.cases import LAYOUTS, OBJECT_TASKS, Case, Item
from benchmarks.sequences.references import score_of
from framework.cli.main import main
from framework.core.lazy import keras, tf

_LINEAR = (
    "model=custom model.fn=benchmarks.sequences.sequence.linear model.input_range=[-1,1] optimizer.learning_rate=0.01"
)
_UNET = "+recipe=unet model.channels=4 model.depth=1 train.steps=8"
_DETECTOR = "model.channels=8 model.width=0.25 model.strides=[8] train.steps=50"
_RECIPES = {
    "classes": f"+recipe=classifier {_LINEAR} train.steps=60 optimizer.average=0",
    "tags": f"+recipe=multilabel {_LINEAR} train.steps=8",
    "numbers": f"+recipe=regressor {_LINEAR} train.steps=8",
    "boxes": f"+recipe=ssd_mobilenet_small {_DETECTOR}",
    "masks": _UNET,
    "pictures": _UNET,
    "outlines": f"+recipe=instance_masks {_DETECTOR}",
    "keypoints": f"+recipe=keypoints {_DETECTOR}",
    "corners": f"+recipe=rotated_boxes {_DETECTOR}",
}
_SHARED = "augment=none train.batch_size=8 eval.recalibrate=2 data.val_fraction=0.3"
_COPIES = {"classes": ("image_folder",), "boxes": ("coco", "yolo", "voc"), "masks": ("paired_folders",)}
_COPIES |= dict.fromkeys(("outlines", "keypoints", "corners"), ("coco", "yolo"))
_GROUPS, _NEW_GROUPS = range(24), range(100, 109)


class BrokenRuleError(Exception):
    pass


def linear(shape: Sequence[int], outputs: int) -> Any:
    """It learns a few dozen pictures by heart, so a leak shows in its score."""
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(outputs)])


def require(holds: object, rule: str) -> None:
    if not holds:
        raise BrokenRuleError(rule)


def interlock(*words: object, status: int = 0) -> Any:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = main(list(map(str, words)))
    require(found == status, f"`interlock {' '.join(map(str, words))}` exits {found}: {err.getvalue()[-700:]}")
    return json.loads(out.getvalue()) if "--json" in words else None


class Trial:
    def __init__(self, case: Case) -> None:
        self.case, self._random = case, random.Random(case.seed)
        self._items, self._new = case.items(_GROUPS), case.items(_NEW_GROUPS)
        self._splits: layouts.Splits = {"": self._items}
        if case.given_val:
            train = [item for place, item in enumerate(self._items) if item.group < 18 and place % 7]
            held = [item for place, item in enumerate(self._items) if item.group >= 18 or not place % 7]
            self._splits = {"train": train, "val": held}
        self._settings = [*f"{_RECIPES[case.task]} {_SHARED}".split(), f"data={case.layout}", "data.root=data"]
        if case.task in OBJECT_TASKS:
            self._settings += self._random.choice([["input.fit=resize"], ["input.fit=crop", "input.size=[32,32]"]])
        self._run = self._random.choice(["run", "data/run", "my runs/é 1"])

    def run(self) -> None:
        layouts.write(self.case, self.case.layout, Path("data"), self._splits)
        layouts.write(self.case, self.case.layout, Path("new"), {"": self._new})
        self._files = [layouts.save_image(Path("photos"), item) for item in self._new]
        inputs = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        reading = self._reading()
        interlock("train", *self._settings, f"hydra.run.dir='{self._run}'")
        self._on_new = self._evaluate("data.root=new")

        steps = [self.scores_are_honest, self.predict_agrees, self.export_agrees, self.form_changes_nothing]
        steps += [self.seen_records_are_left_out, self.outputs_go_among_the_data]
        for step in self._random.sample(steps, len(steps)):
            step()
            changed = [str(path) for path, content in inputs.items() if path.read_bytes() != content]
            require(not changed, f"{step.__name__} changed {changed}")
        require(self._reading() == reading, "the outputs changed how the data is read")

    def scores_are_honest(self) -> None:
        lines = list(map(json.loads, Path(self._run, "records.jsonl").read_text().splitlines()))
        rows = Path(self._run, "validation.csv").read_text().splitlines()[1:]
        scored = [self._item_named(lines[int(row.partition(",")[0])]["name"]) for row in rows]
        trained = {self._item_named(line["name"]).group for line in lines if line["split"] == "train"}
        groups = {item.group for item in scored}
        require(not trained & groups, f"the groups {trained & groups} are trained on and scored")
        metrics = json.loads(Path(self._run, "metrics.json").read_text())
        self._same(metrics, interlock("evaluate", self._run, "--trust", "--json"), "evaluate and train")
        if self.case.task == "classes":
            chance = binom.sf(round(metrics["accuracy"] * len(groups)) - 1, len(groups), 1 / len(self.case.classes))
            require(chance > 1e-3, f"noise scores {metrics['accuracy']} on {len(groups)} groups")
            require(
                self.case.given_val or len({item.label for item in scored}) == len(self.case.classes),
                "val lacks a class",
            )

    def predict_agrees(self) -> None:
        classes = list(map(str, range(len(self.case.classes)))) if self.case.layout == "numpy" else self.case.classes
        name, score = score_of(self.case, classes, self._new, self._predict(self._files))
        # A U-Net is scored at its own size, and its predictions are enlarged to the file's.
        allowed = 0.05 if self.case.task in ("masks", "pictures") else 0.005
        gap = abs(score - self._on_new[name]) / max(score, 1)
        require(gap <= allowed, f"predict gives {name} {score}, and evaluate {self._on_new[name]}")

    def export_agrees(self) -> None:
        kind = self._random.choice(["saved_model", "onnx"])
        interlock("export", self._run, "--format", kind, "--out", "new/model", "--trust")
        height, width = self.case.size
        pixels = self._new[0].pixels / {"uint8": 255, "uint16": 65535, "float32": 1}[self.case.dtype]
        pixels = np.broadcast_to(np.uint8(pixels * 255), (height, width, 3))[: height - 3, : width - 2]
        Image.fromarray(pixels).save("odd.png")
        (entry,) = self._predict([Path("odd.png")])
        ours, theirs = _comparable(self.case.task, entry, _served(kind, "new/model", pixels[None]))
        close = np.isclose(ours, theirs, rtol=0.002, atol=0.002)
        require(
            close.mean() >= (0.99 if self.case.task == "masks" else 1), f"{kind} gives {theirs}, and predict {ours}"
        )

    def form_changes_nothing(self) -> None:
        case, items = self.case, self._random.sample(self._new, len(self._new))
        renamed = [dataclasses.replace(item, name=f"other {place}") for place, item in enumerate(items)]
        others = [layout for layout in LAYOUTS[case.task] if (layout == "numpy") == (case.layout == "numpy")]
        layouts.write(case, layout := self._random.choice(others), Path("renamed"), {"": renamed})
        self._same(self._on_new, self._evaluate(f"data={layout}", "data.root=renamed"), f"the data renamed as {layout}")
        if case.task in _COPIES:
            layout = self._random.choice(_COPIES[case.task])
            interlock("convert", *self._settings, "data.root=new", "--format", layout, "--out", "copy")
            self._same(self._on_new, self._evaluate(f"data={layout}", "data.root=copy"), f"a copy as {layout}")

    def seen_records_are_left_out(self) -> None:
        lines = map(json.loads, Path(self._run, "records.jsonl").read_text().splitlines())
        trained = [self._item_named(line["name"]) for line in lines if line["split"] == "train"][:4]
        smuggled = [dataclasses.replace(item, name=f"again {place}") for place, item in enumerate(trained)]
        layouts.write(self.case, self.case.layout, Path("mixed"), {"": [*smuggled, *self._new]})
        scores = self._evaluate("data.root=mixed")
        require(scores["seen"] == len(smuggled), f"{scores['seen']} of {len(smuggled)} seen records are found")
        self._same(self._on_new, scores, "new data with seen records among it")

    def outputs_go_among_the_data(self) -> None:
        folders = sorted({path.parent for path in Path("data").rglob("*.*") if "run" not in path.parts})
        for command in (["evaluate", self._run, "--trust"], ["predict", self._run, "photos", "--trust"]):
            interlock(*command, "--out", self._random.choice([*folders, Path("data/out")]))
        interlock("check", *self._settings, "--out", self._random.choice(folders))

    def _reading(self) -> Any:
        return interlock("check", *self._settings, "--no-timing", "--json")

    def _evaluate(self, *overrides: str) -> Any:
        return interlock("evaluate", self._run, *overrides, "eval.split=all", "--trust", "--json")

    def _predict(self, files: Sequence[Path]) -> Any:
        options = ["--min-score", "0.01"] if self.case.task in OBJECT_TASKS else []
        return interlock("predict", self._run, *files, *options, "--no-draw", "--trust", "--json")

    def _item_named(self, name: str) -> Item:
        if self.case.layout != "numpy":
            return next(item for item in self._items if item.name == Path(name).stem)
        file, row = name.split("#")
        return self._splits.get(Path(file).stem, self._items)[int(row)]

    @staticmethod
    def _same(one: Any, other: Any, what: str) -> None:
        for name, value in one.items():
            if name == "records" or isinstance(value, float):
                require(np.isclose(value, other[name], 0.002, 0.002), f"{what}: {name} is {other[name]}, not {value}")


def _served(kind: str, path: str, images: np.ndarray) -> dict[str, np.ndarray]:
    if kind == "saved_model":
        model = tf.saved_model.load(path)
        return {name: value.numpy() for name, value in model.signatures["serving_default"](image=images).items()}
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return dict(
        zip([output.name for output in session.get_outputs()], session.run(None, {"image": images}), strict=True)
    )


def _comparable(task: str, entry: Any, served: dict[str, np.ndarray]) -> tuple[Any, Any]:
    match task:
        case "classes" | "tags":
            return list(entry["probabilities"].values()), served["probabilities"][0]
        case "numbers":
            return list(entry["numbers"].values()), served["numbers"][0]
        case "masks":
            return np.asarray(Image.open(entry["mask"])) > 0, served["mask"][0].squeeze() > 0
        case "pictures":
            return np.load(entry["values"]).squeeze(), served["target"][0].squeeze()
    best = min(len(entry["scores"]), 3)
    ours, theirs = [0, *entry["scores"][:best]], [0, *served["scores"][0, :best]]
    if task in ("keypoints", "corners") and best:  # an entry's places are rounded, which the tolerance takes in
        ours, theirs = [*ours, *np.ravel(entry[task][0]) + 10], [*theirs, *served[task][0, 0].ravel() + 10]
    return ours, theirs
