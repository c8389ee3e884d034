"""The kill drill: SIGKILL a run at random moments, resume it, and hold the result against an undisturbed run.

python -m benchmarks.kills [--kills 20]
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from framework.core.console import silenced
from framework.runs.run import Run
from framework.workflows.resume import resume
from framework.workflows.train import train
from tests.support import CLASSIFIER, DEMO, assert_same_run, building, start

STEPS = 60
# Saving at every step puts many of the moments in the middle of a write.
OVERRIDES = (
    f"{CLASSIFIER} {DEMO} validate=none train.steps={STEPS} train.checkpoint_every=1 snapshots.every=1 eval.every=10"
)


def kill_at(folder: Path, step: int, delay: float) -> str:
    process, run = start(f"train {OVERRIDES} hydra.run.dir={folder}"), Run(folder)
    while not (run.exists and run.steps.last_step() >= step) and process.poll() is None:
        time.sleep(0.002)
    time.sleep(delay)
    process.kill()
    process.communicate()
    drafts = [path.name.split(".")[1] for path in folder.rglob(".*.tmp")]
    return f"killed after line {run.steps.last_step()}, {run.manifest['status']}" + "".join(
        f", writing {name}" for name in drafts
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng, identical = parser.parse_args().kills, random.Random(0), 0
    os.environ["PYTHONPATH"] = str(Path.cwd())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), silenced():
        train(building.plan(OVERRIDES), Path("whole"))
        for folder in map(Path, map(str, range(kills))):
            moment = kill_at(folder, min(max(rng.randint(-4, STEPS + 4), 0), STEPS), rng.uniform(0, 0.05))
            resume(Run.open(folder))
            try:
                assert_same_run("whole", folder)
            except AssertionError:
                print(f"DIFFERS: {moment}", flush=True)
            else:
                identical += 1
                print(f"identical: {moment}", flush=True)
    print(f"{identical} of {kills} identical")
    sys.exit(identical < kills)


if __name__ == "__main__":
    main()
