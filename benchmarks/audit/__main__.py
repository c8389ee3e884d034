"""Plant wrong labels, train with the recipe's defaults, audit, and hold the ranking against cleanlab's.

python -m benchmarks.audit digits mnist_5k.csv.gz FOLDER [--seed 0]
python -m benchmarks.audit cells BCCD FOLDER [--seed 0] [--replant 20]

A FOLDER that holds a finished run is only audited again.
"""

import argparse
import dataclasses
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.audit import peer, planting
from framework.core.console import table
from framework.io.storage import read_json, write_json
from framework.reports.audit_page import SUSPECT
from framework.runs.run import Run
from framework.tasks.auditing.box_evidence import box_doubts
from framework.tasks.detection.ranking import ImageResult
from framework.workflows.audit.audit import run_auditor
from framework.workflows.audit.judges import Judge

OURS = "interlock audit"
_DETECTOR = "+recipe=ssd_mobilenet_small optimizer=adamw input.fit=resize model.strides=[16,32]"
_DETECTOR += " model.criterion.box_weight=1 model.postprocessor.box_voting=false"  # as for the manual's figures
_SETS = {
    "digits": (planting.plant_digits, "digits.csv", "+recipe=classifier data=csv"),
    "cells": (planting.plant_cells, "BCCD", f"{_DETECTOR} data=voc"),
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """Each has an entry for every record."""

    planted: np.ndarray  # the kind of fault, or ""
    said: np.ndarray  # the kind that the audit gives a suspect, or ""
    rankings: Mapping[str, np.ndarray]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=_SETS)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replant", type=int, default=20, help="further plantings in the test split, for cells")
    options = parser.parse_args()
    (plant, copy, overrides), folder = _SETS[options.name], options.folder.resolve()
    run, rng = Run(folder / "run"), np.random.default_rng(options.seed)
    if not run.exists:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / "planted.json", plant(options.source, folder / copy, rng))
        _interlock("train", *overrides.split(), f"data.root={folder / copy}", f"hydra.run.dir={run.folder}")
    _interlock("audit", str(run.folder), "--out", str(folder / "audit"))
    judge, planted = Judge.of(run, dict, trust=False), read_json(folder / "planted.json")
    by_name = {entry["record"]: entry for entry in read_json(folder / "audit" / "audit.json")["records"]}
    entries = [by_name[name] for name in judge.resolved.index.names]
    if options.name == "digits":
        _digits(judge, planted, entries)
    else:
        _cells(judge, planted, entries, options.replant, np.random.default_rng([options.seed, 1]))


def _interlock(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "framework", *arguments], check=True)


def _trial(planted: Sequence[str], entries: Sequence[dict], peers: Mapping[str, np.ndarray]) -> Trial:
    said = [entry["kind"] * (entry["score"] >= SUSPECT) for entry in entries]
    return Trial(np.array(planted), np.array(said), {OURS: np.array([entry["score"] for entry in entries]), **peers})


def _digits(judge: Judge, truth: Mapping[str, str], entries: Sequence[dict]) -> None:
    outputs = {one.record: one.prediction["probabilities"] for one in judge.examples(judge.records)}
    peers = peer.class_rankings(judge.resolved.index.labels, np.array([outputs[record] for record in sorted(outputs)]))
    report([_trial(["wrong_class" * (str(row) in truth) for row in range(len(entries))], entries, peers)], 0.015)
    right = sum(entries[int(row)]["suggestion"] == digit for row, digit in truth.items())
    print(f"The suggestion is the true digit for {right} of {len(truth)}.")


def _cells(
    judge: Judge, faults: Mapping[str, str], entries: Sequence[dict], again: int, rng: np.random.Generator
) -> None:
    index, frames = judge.resolved.index, run_auditor([judge]).frames
    peers = peer.box_rankings([frames[record] for record in range(len(index))], len(index.classes.names))
    report([_trial([faults.get(name, "") for name in index.names], entries, peers)], 0.1)
    # The model never saw the test split's labels, so other faults there need no other training.
    clean = [record for record in index.indices("test").tolist() if index.names[record] not in faults]
    own, extents = [frames[record] for record in clean], index.sizes[clean, ::-1]
    if again:
        print(f"\n{again} further plantings in the {len(clean)} untouched test images:")
        report([replanted(own, extents, index.classes.names, rng) for _ in range(again)], 0.1)


def replanted(frames: list[ImageResult], extents: np.ndarray, names: Sequence[str], rng: np.random.Generator) -> Trial:
    pool = np.vstack([frame.truth for frame in frames]), np.concatenate([frame.truth_classes for frame in frames])
    faults, frames = planting.choose_faults(len(frames), rng), list(frames)
    for image, kind in faults.items():
        frame = frames[image]
        boxes, classes = planting.spoil(kind, (frame.truth, frame.truth_classes), pool, extents[image], rng)
        frames[image] = dataclasses.replace(
            frame, truth=boxes, truth_classes=classes, crowds=np.zeros(len(boxes), bool)
        )
    entries = [vars(doubts[0]) for doubts in box_doubts(frames, names)]
    return _trial([faults.get(n, "") for n in range(len(frames))], entries, peer.box_rankings(frames, len(names)))


def report(trials: Sequence[Trial], share: float) -> None:
    planted, said = (np.concatenate([getattr(trial, name) for trial in trials]) for name in ("planted", "said"))
    kinds, rows = sorted(set(planted) - {""}), []
    for name in trials[0].rankings:
        places = [np.argsort(np.argsort(-trial.rankings[name], kind="stable")) + 1 for trial in trials]
        early = np.concatenate([own <= round(share * len(own)) for own in places])
        found = [np.sort(own[trial.planted != ""]) for own, trial in zip(places, trials, strict=True)]
        precision = np.mean([np.mean(np.arange(1, len(own) + 1) / own) for own in found])
        by_kind = (_of(early[planted == kind]) for kind in kinds)
        rows.append((name, f"{precision:.3f}", _of(early[planted != ""]), *by_kind))
    print(table(("ranking", "average precision", f"in the first {share:.1%}", *kinds), rows))
    rows = [(kind, _of(planted[said == kind] == kind), _of(said[planted == kind] == kind)) for kind in kinds]
    print(table(("suspects of the kind", "precision", "recall"), rows))


def _of(hits: np.ndarray) -> str:
    return f"{hits.sum()} of {len(hits)}"


if __name__ == "__main__":
    main()
