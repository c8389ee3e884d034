"""How the index, the scan and memory follow the number of records.

python -m benchmarks.scale [--records 100000] [--files] [--train]
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import h5py
import imagecodecs
import numpy as np

from framework.config.composer import Composer
from framework.core.console import silenced
from framework.io import images
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from tests.support import start

_VALIDATION = 500  # records


def write_records(folder: Path, records: int, as_files: bool = False) -> str:
    """8x8 images in ten classes, as HDF5 or as a PNG file each. Gives the overrides that train on them."""
    pixels = np.random.RandomState(0).randint(0, 256, (records, 8, 8), np.uint8)
    folder.mkdir(parents=True)
    if as_files:
        for label in range(10):
            (folder / str(label)).mkdir()
        for number, image in enumerate(pixels):
            (folder / f"{number % 10}/{number}.png").write_bytes(imagecodecs.spng_encode(image))
        data = f"data=image_folder data.root={folder}"
    else:
        with h5py.File(folder / "rows.h5", "w") as file:
            file["x"], file["y"] = pixels, np.arange(records) % 10
        data = f"data=hdf5 data.root={folder / 'rows.h5'}"
    return f"+recipe=classifier {data} data.val_fraction={min(_VALIDATION / records, 0.5)} train.steps=200"


def resolving_seconds(overrides: str) -> float:
    """CPU seconds for the index, the scan, the search for copies, the split and every check of the records."""
    plan = Plan.of(Composer().compose(overrides.split()))
    began = time.process_time()
    with silenced():
        ResolvedPlan.of(plan)
    return time.process_time() - began


def decoding_seconds(folder: Path) -> float:
    began = time.process_time()
    for path in folder.rglob("*.png"):
        images.decode(path.read_bytes())
    return time.process_time() - began


def training_megabytes(overrides: str, folder: Path) -> float:
    """The most that was resident in any training so far, with mapped files and TensorFlow, from a cold cache."""
    environment = os.environ | {"INTERLOCK_CACHE": str(folder / "cache")}
    process = start(f"train {overrides} hydra.run.dir={folder / 'run'}", env=environment)
    errors = process.communicate()[1]
    if process.returncode:
        raise SystemExit(errors)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--files", action="store_true", help="a PNG file for each record, and not one HDF5 file")
    parser.add_argument("--train", action="store_true", help="measure the memory of a training of 200 steps")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["INTERLOCK_CACHE"] = f"{name}/cache"
        resolving_seconds(write_records(Path(name, "imports"), 200, options.files))
        for records in sorted(options.records):
            folder = Path(name, str(records))
            overrides = write_records(folder / "data", records, options.files)
            if options.train:
                print(f"{records:,} records: {training_megabytes(overrides, folder):,.0f} MB", flush=True)
                continue
            cold, warm, decoding = resolving_seconds(overrides), resolving_seconds(overrides), decoding_seconds(folder)
            print(
                f"{records:,} records: {cold:.1f} CPU s cold, of which {decoding:.1f} decoding; {warm:.1f} warm; "
                f"{1e3 * (cold - decoding) / records:.3f} ms a record",
                flush=True,
            )


if __name__ == "__main__":
    main()
