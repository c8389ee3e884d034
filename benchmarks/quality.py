"""Train recipes on real sets and print one table, so that no change helps one set and harms another unseen.

python -m benchmarks.quality DATA OUT [--only potholes,chess] [--seeds 3] [--weights NAME|null] [KEY=VALUE ...]

DATA holds the sets that `CASES` names. Each run is a whole `train` command, so time it on an idle machine.
What OUT already holds is not done again.
"""

import argparse
import csv
import dataclasses
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from framework import api
from framework.cli.process import set_up_process
from framework.io.paths import IMAGE_SUFFIXES, walk
from framework.io.storage import read_json

DETECTOR = "ssd_mobilenet_small"
DETECTION_SETS = "potholes,lights,bccd,chess"
_PIECES = 12
_PLAIN_NAME = str.maketrans("=,/[]{}:", "________")


def as_found(root: Path, out: Path) -> list[str]:
    return ["data=auto", f"data.root={root}"]


def chess_table(root: Path, table: Path, columns: Callable[[np.ndarray], dict[str, object]]) -> list[str]:
    """Labels of the whole image, from how many pieces of each class the boxes show."""
    rows = []
    for labels in sorted(root.glob("*/labels/*.txt")):
        classes = [int(line.split()[0]) for line in labels.read_text().splitlines()]
        split = labels.parent.parent
        place = {"image": split / "images" / f"{labels.stem}.jpg", "split": split.name}
        rows.append(place | columns(np.bincount(classes, minlength=_PIECES)))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return ["data=csv", f"data.root={table}"]


def pieces_shown(root: Path, out: Path) -> list[str]:
    def tags(counts: np.ndarray) -> dict[str, object]:
        return {"tags": " ".join(f"piece{number}" for number in np.flatnonzero(counts))}

    return chess_table(root, out / "pieces_shown.csv", tags)


def pieces_counted(root: Path, out: Path) -> list[str]:
    return chess_table(root, out / "pieces_counted.csv", lambda counts: {"pieces": counts.sum()})


@dataclasses.dataclass(frozen=True)
class Case:
    recipe: str
    folder: str
    scores: tuple[str, ...] = ("map50", "map")
    overrides: Callable[[Path, Path], list[str]] = as_found


CASES = {
    "potholes": Case(DETECTOR, "potholes"),
    "lights": Case(DETECTOR, "lights"),
    "bccd": Case(DETECTOR, "bccd/BCCD"),
    "chess": Case(DETECTOR, "chess"),
    "chess_large": Case("ssd_mobilenet", "chess"),
    "masks": Case("instance_masks", "potholes", ("mask_map50", "mask_map")),
    "parking": Case("rotated_boxes", "parking", ("rotated_map50", "rotated_map")),
    "cows": Case("keypoints", "cows", ("keypoint_map50", "keypoint_map")),
    "cartons": Case("classifier", "cartons", ("accuracy",)),
    "membrane": Case("unet", "membrane", ("iou",)),
    "pieces_shown": Case("multilabel", "chess", ("map",), pieces_shown),
    "pieces_counted": Case("regressor", "chess", ("mae",), pieces_counted),
}


def prediction_milliseconds(run: Path, picture: Path) -> float:
    """From a file to its result, in a process that is set up as `interlock predict` is."""
    set_up_process({})
    predict = functools.partial(api.open_run(run).predict, picture)
    return 1000 * statistics.median(timeit.repeat(predict, number=1, repeat=21))


def measured(run: Path, overrides: Sequence[str], picture: Path) -> dict[str, float]:
    """The run's validation scores, the minutes that its command took, and its time for a picture."""
    times = run.with_name(f"{run.name}.json")
    if not times.exists():
        command = [sys.executable, "-m", "framework", "train", *overrides, f"hydra.run.dir={run}"]
        before = os.times()
        with run.with_name(f"{run.name}.log").open("w") as log:
            started = time.perf_counter()
            subprocess.run(command, stdout=log, stderr=log, check=True)
            wall = time.perf_counter() - started
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        times.write_text(json.dumps({"minutes": wall / 60, "cpu_minutes": cpu / 60}))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        milliseconds = fresh.submit(prediction_milliseconds, run, picture).result()
    return {**read_json(run / "metrics.json"), **read_json(times), "milliseconds": milliseconds}


def cell(results: Sequence[dict[str, float]], name: str, digits: int = 3) -> str:
    values = [result[name] for result in results]
    mean = f"{statistics.mean(values):.{digits}f}"
    return f"{mean} ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", default=DETECTION_SETS, help=f"of {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--weights", default="timm/mobilenetv2_100.ra_in1k")
    arguments = parser.parse_intermixed_args()
    data, out = arguments.data.resolve(), arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    print("| Set | Recipe | Mean validation score (range of seeds) | Minutes | CPU minutes | ms an image |")
    print("|---|---|---|---|---|---|")
    for name in arguments.only.split(","):
        case = CASES[name]
        root = data / case.folder
        picture = next(walk(root, IMAGE_SUFFIXES))
        settings = [f"+recipe={case.recipe}", *case.overrides(root, out), f"model.weights={arguments.weights}"]
        label = "-".join([name, Path(arguments.weights).name, *arguments.overrides]).translate(_PLAIN_NAME)
        results = [
            measured(out / f"{label}-{seed}", [*settings, *arguments.overrides, f"seed={seed}"], picture)
            for seed in range(arguments.seeds)
        ]
        scores = ", ".join(f"{score} {cell(results, score)}" for score in case.scores)
        times = " | ".join(cell(results, key, 1) for key in ("minutes", "cpu_minutes", "milliseconds"))
        print(f"| {name} | {case.recipe} | {scores} | {times} |", flush=True)


if __name__ == "__main__":
    main()
