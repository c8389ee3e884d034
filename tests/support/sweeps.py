"""Runs that were never trained, with the scores that a test gives them."""

import json
from pathlib import Path

import numpy as np

from framework.io.storage import write_json
from framework.runs.run import Run
from framework.runs.saved_config import to_yaml
from framework.workflows.sweeps import jobs
from tests.support import data


def fake_run(folder, config, score, evaluations=(), **facts):
    write_json(
        Path(folder, "manifest.json"),
        {"format": 1, "status": "finished" if score else "interrupted", "data_fingerprint": "", "steps": 9} | facts,
    )
    data.write(f"{folder}/config.yaml", to_yaml(config))
    if score:
        write_json(Path(folder, "metrics.json"), {"accuracy": score, "loss": score})
    for step, value in enumerate(evaluations, 1):
        Run(folder).evaluations.append({"step": step, "accuracy": value, "loss": value})


def fake_scored_run(folder, config, hits, losses=None, first=0, **facts):
    """With an accuracy and a loss for each validation record. Their hashes count up from `first`."""
    hits = np.asarray(hits, float)
    losses = 1 - hits if losses is None else losses
    fake_run(folder, config, 1, **facts)
    write_json(Path(folder, "metrics.json"), {"records": len(hits), "accuracy": hits.mean(), "loss": np.mean(losses)})
    lines = (json.dumps({"index": n, "split": "val", "hash": f"{first + n:016x}"}) for n in range(len(hits)))
    data.write(f"{folder}/records.jsonl", "\n".join(lines))
    rows = (f"{n},r{n},{loss},{hit}\n" for n, (loss, hit) in enumerate(zip(losses, hits, strict=True)))
    data.write(f"{folder}/validation.csv", "index,record,loss,accuracy\n" + "".join(rows))


def fake_jobs(monkeypatch, write):
    """`write(folder, config)` stands for each job. Gives the numbers of the jobs as they are run."""
    ran = []

    def run_apart(sweep, number, **_):
        write(sweep.run_of(sweep.jobs[number]).folder, sweep.jobs[number].config)
        ran.append(number)

    monkeypatch.setattr(jobs, "run_apart", run_apart)
    return ran
