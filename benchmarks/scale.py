"""How memory and start-up time follow the number of records.

python -m benchmarks.scale [--bosch FOLDER]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

from tests.support import start


def watched(overrides: str, folder: Path) -> tuple[float, float, float]:
    """Seconds until the scan has ended and until step 1 has, and the most private memory in MB."""
    began, process = time.perf_counter(), start(f"train {overrides} hydra.run.dir={folder}")
    usage, peak, moments = psutil.Process(process.pid), 0, {}
    while process.poll() is None:
        memory = usage.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        if "scanned" not in moments and (folder / ".lock").exists():
            moments["scanned"] = time.perf_counter() - began
        if "stepped" not in moments and (folder / "steps.jsonl").exists() and (folder / "steps.jsonl").stat().st_size:
            moments["stepped"] = time.perf_counter() - began
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.communicate()[1])
    return moments["scanned"], moments["stepped"], peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--bosch", type=Path, help="a folder with Bosch's label files, to time a warm start on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["INTERLOCK_CACHE"] = f"{name}/cache"
        for records in options.records:
            with h5py.File(f"{name}/{records}.h5", "w") as file:
                file["x"] = np.random.RandomState(0).randint(0, 256, (records, 8, 8), np.uint8)
                file["y"] = np.arange(records) % 10
            overrides = f"+recipe=classifier data=hdf5 data.root={name}/{records}.h5"
            overrides += f" data.val_fraction={500 / records} train.steps=200"
            scanned, stepped, peak = watched(overrides, Path(name, f"run{records}"))
            print(
                f"{records:>9,} records: scanned in {scanned:.1f} s, step 1 at {stepped:.1f} s, {peak:.0f} MB",
                flush=True,
            )
        for cache in ("cold", "warm") if options.bosch else ():
            overrides = f"+recipe=ssd_mobilenet data=bosch data.root={options.bosch}"
            overrides += " validate.image_missing.action=drop train.steps=5"
            print(f"Bosch's labels, {cache}: step 1 at {watched(overrides, Path(name, cache))[1]:.1f} s")


if __name__ == "__main__":
    main()
