"""`predict` on a folder of photos, against the run's ONNX file in a plain ONNX Runtime loop.

Both decode each JPEG, find its boxes, and keep those of a score of 0.3 as lists. Neither draws, and loading the model
does not count.

python -m benchmarks.folders RUN MODEL.onnx PHOTOS
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.side import Round
from tests.support import start

_TRAINING = "+recipe=ssd_mobilenet_small data.count=128 train.steps=20"


def our_loop(run: Path, photos: Path) -> Round:
    from framework.api import open_run
    from framework.cli.process import set_up_process
    from framework.workflows.prediction.inputs import op_threads_for

    set_up_process({"runtime": {"threads": op_threads_for([photos])}})  # as the command does
    model, paths = open_run(run), sorted(photos.glob("*.jpg"))
    return lambda: len(model.predict(paths))


def onnx_loop(file: Path, photos: Path) -> Round:
    import onnxruntime

    session, paths = onnxruntime.InferenceSession(file), sorted(photos.glob("*.jpg"))

    def entry(path: Path) -> dict[str, list]:
        pixels = np.asarray(Image.open(path).convert("RGB"))
        boxes, scores, classes = (
            rows[0] for rows in session.run(["boxes", "scores", "classes"], {"image": pixels[None]})
        )
        kept = scores >= 0.3
        return {"boxes": boxes[kept].tolist(), "scores": scores[kept].tolist(), "classes": classes[kept].tolist()}

    return lambda: len(list(map(entry, paths)))


def prepared(folder: Path) -> Path:
    """A briefly trained detector, its export, and its data as JPEG. Whichever side is first makes them."""
    from filelock import FileLock

    home = folder / "folders"
    with FileLock(folder / "folders.lock"):
        if not home.exists():
            run = home / "run"
            for command in (
                f"train {_TRAINING} hydra.run.dir={run}",
                f"export {run} --format onnx --out {home}/model.onnx",
            ):
                process = start(command)
                errors = process.communicate()[1]
                if process.returncode:
                    sys.exit(errors)
            (home / "photos").mkdir()
            for number, path in enumerate(Path(os.environ["INTERLOCK_CACHE"], "demo").rglob("*.png")):
                Image.open(path).save(home / f"photos/{number}.jpg")
    return home


def ours(folder: Path) -> Round:
    return our_loop(prepared(folder) / "run", prepared(folder) / "photos")


def plain(folder: Path) -> Round:
    return onnx_loop(prepared(folder) / "model.onnx", prepared(folder) / "photos")


def main() -> None:
    run, file, photos = map(Path, sys.argv[1:])
    for name, loop in (("predict", our_loop(run, photos)), ("ONNX Runtime", onnx_loop(file, photos))):
        loop()
        began, cpu_before = time.perf_counter(), time.process_time()
        images = loop()
        seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_before
        print(f"{name}: {images / seconds:.1f} images/s, and {images / cpu_seconds:.1f} per CPU second")


if __name__ == "__main__":
    main()
