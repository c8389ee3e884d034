"""The fault drill: plant faults of every cause at random, and see whether each verdict names the right culprit.

python -m benchmarks.faults [--faults 54] [--clean FOLDER_OF_REAL_SETS]
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from framework.core.console import silenced
from framework.core.errors import NumericError
from framework.workflows.inspection.inspect import inspect
from framework.workflows.train import train
from tests.support import TASKS, building, data

RECORDS = 24
CAUSES = ("record", "stage", "layer", "loss", "gradient", "divergence")
REAL_SETS = (
    "lights",
    "bccd/BCCD",
    "light_crops",
    "mnist_5k",
    "membrane",
    "hdf5/srcnn_pairs",
    "tfrecords/od_ibm_anki",
    "tfrecords/tfx_cifar10",
)
MODELS = {"detection": "RootedSsd", "classification": "RootedClassifier", "segmentation": "RootedUnet"}


def write_set(task: str, source: str, images: np.ndarray, victim: int) -> tuple[str, str]:
    """The overrides that read it, and the victim's name. The victim alone has the last class."""
    labels = np.where(np.arange(RECORDS) == victim, 2, np.arange(RECORDS) % 2)
    masks = np.where(labels[:, None, None] == 2, 2, images[..., 0] > 50).astype(np.uint8)
    answers = masks if task == "segmentation" else labels
    if source == "hdf5":
        return data.hdf5("a.h5", {"x": images, "y": answers}, compression="gzip"), f"a.h5#{victim}"
    if source == "numpy":
        np.savez("a.npz", x=images, y=answers)
        return "data=numpy data.root=a.npz", f"a.npz#{victim}"
    if source == "tfrecord":
        stored = (
            [{"mask": data.encoded(mask)} for mask in masks]
            if task == "segmentation"
            else [{"label": int(label)} for label in labels]
        )
        return data.shard(
            "a.tfrecord", [{"image": image.tobytes(), **own} for image, own in zip(images, stored, strict=True)]
        ), f"a.tfrecord#{victim}"
    files = [data.encoded(image.astype(np.uint8)) for image in images]
    if source == "od_tfrecord":
        data.shard("a.record", [data.od_record() | {"image/encoded": file} for file in files])
        return "data=od_tfrecord data.root=a.record", f"a.record#{victim}"
    if task == "detection":
        overrides = data.coco([(1, [4, 4, 20, 20], 0)] * RECORDS, {1: "a"})
    else:
        overrides = f"data={'image_folder' if task == 'classification' else 'paired_folders'} data.root=data"
    folders = list(map(str, labels)) if task == "classification" else ["images"] * RECORDS
    for number, file in enumerate(files):
        data.write(f"data/{folders[number]}/{number}.png", file)
        if task == "segmentation":
            data.write(f"data/mask/{number}.png", data.encoded(masks[number]))
    return overrides, f"{folders[victim]}/{victim}.png"


def plant(cause: str, rng: random.Random) -> tuple[str, dict[str, object]]:
    """The overrides of a run with one fault, and what its incident must say."""
    task = rng.choice(list(TASKS)[cause in ("record", "loss", "gradient") :])  # a detector takes no floats or own loss
    sources = (
        ["od_tfrecord", "files"]
        if task == "detection"
        else ["hdf5", "numpy", "tfrecord", *(["files"] * (cause != "record"))]
    )
    victim, images = (
        rng.randrange(RECORDS),
        np.random.RandomState(rng.randrange(2**31)).randint(0, 100, (RECORDS, 32, 32, 3)).astype(np.float32),
    )
    expected: dict[str, object] = {"cause": cause, "stage": None}
    settings = f"augment={rng.choice(['light', 'standard'])} train.steps=6"
    if cause == "record":
        position = [rng.randrange(side) for side in images.shape[1:]]
        images[victim, *position] = rng.choice([np.nan, np.inf, -np.inf, 1000])
        expected |= {"stage": "read", "position": position}
    elif cause in ("stage", "layer"):
        images[victim] = 255 - images[victim] // 20
    if cause == "stage":
        place = f"{rng.choice(['before', 'after'])}:{rng.choice(['zoom', 'brightness', 'contrast'])}"
        function = f"benchmarks.planted.{rng.choice(['nan', 'infinity', 'overshoot'])}"
        settings += f" augment.mine={{_target_:framework.transforms.Apply,fn:{function},input_range:[0,255],{place}}}"
        expected["stage"] = "mine"
    elif cause == "layer":
        settings += f" model._target_=benchmarks.planted.{MODELS[task]}"
        expected["layer"] = "root"
    elif cause in ("loss", "gradient"):
        settings += f" task.loss=benchmarks.planted.{'log' if cause == 'loss' else 'root'}_of_zero"
    elif cause == "divergence":
        settings += f" optimizer={rng.choice(['adamw', 'sgd', 'rmsprop'])}"
        settings += f" optimizer.learning_rate={10 ** rng.uniform(1.7, 8):.3g} train.steps=200"
    overrides, name = write_set(task, rng.choice(sources), images, victim)
    settings += f" data.range=[0,255] data.val_fraction=0 validate=none train.balance=0 seed={rng.randrange(1000)}"
    return f"{TASKS[task]} {overrides} {settings}", expected | {"records": [] if cause == "divergence" else [name]}


def verdict_of(overrides: str) -> dict[str, object]:
    try:
        with silenced():
            train(building.plan(overrides), Path("run"))
    except NumericError as error:
        return error.document
    return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=54)
    parser.add_argument("--clean", type=Path, help="also train on the real sets in this folder, expecting no alarm")
    options = parser.parse_args()
    real, wrong, alarms = [options.clean.resolve() / name for name in REAL_SETS] if options.clean else [], 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["INTERLOCK_CACHE"] = f"{scratch}/cache"
        for seed in range(options.faults):
            with contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
                overrides, expected = plant(CAUSES[seed % len(CAUSES)], random.Random(seed))
                verdict = verdict_of(overrides)
            right = expected.items() <= verdict.items()
            wrong += not right
            mark = "right" if right else f"WRONG: {overrides} wanted {expected}"
            print(
                f"{seed:3} {mark} at step {verdict.get('step')}: {verdict.get('summary')}",
                flush=True,
            )
        for path in real:
            with contextlib.chdir(tempfile.mkdtemp(dir=scratch)):
                overrides = " ".join(inspect(path)["overrides"]).replace("ssd_mobilenet", "ssd_mobilenet_small")
                verdict = verdict_of(f"{overrides} train.steps=60 train.batch_size=4")
            alarms += bool(verdict)
            print(f"{path.name}: {verdict.get('summary', 'no alarm')}", flush=True)
    print(f"{options.faults - wrong} of {options.faults} verdicts right; {alarms} alarms in {len(real)} clean runs")
    sys.exit(bool(wrong or alarms))


if __name__ == "__main__":
    main()
