"""The benchmarks' own data: Bosch-sized street scenes, a gzip HDF5 file, and tiny arrays."""

from pathlib import Path

import h5py
import numpy as np
import yaml
from PIL import Image

FRAMES, ROWS, BATCH, CROP = 128, 8192, 16, 320
PASSES = 4  # in a round, for every side that decodes: long enough that what was prefetched before it counts little
SMALL_STEPS = 1000
CORNERS = ("x_min", "y_min", "x_max", "y_max")


def write_for(keys: list[str], folder: Path) -> None:
    if set(keys) - {"hdf5_gzip", "guarded_fit", "small_step", "small_step_over_stock"}:
        write_frames(folder / "frames")
    if "hdf5_gzip" in keys:
        write_rows(folder)
    pixels = np.random.RandomState(0).randint(0, 256, (2 * SMALL_STEPS, 8, 8, 3), np.uint8)
    np.savez(folder / "small.npz", x=pixels, y=np.arange(len(pixels)) % 10)


def write_frames(folder: Path) -> None:
    """Smooth scenery under sensor noise, which makes a PNG as large as a photo's, and as slow to decode."""
    rng, entries = np.random.RandomState(0), []
    (folder / "rgb/train").mkdir(parents=True)
    for number in range(FRAMES):
        scenery = Image.fromarray(rng.randint(20, 235, (18, 32, 3), np.uint8)).resize(
            (1280, 720), Image.Resampling.BICUBIC
        )
        pixels = (np.asarray(scenery) + rng.randint(-3, 4, (720, 1280, 3))).clip(0, 255).astype(np.uint8)
        corners = rng.randint(0, (1260, 690), (rng.randint(1, 5), 2)).tolist()
        boxes = [
            {"label": ("Red", "Green")[x % 2], **dict(zip(CORNERS, (x, y, x + 9, y + 20), strict=True))}
            for x, y in corners
        ]
        entries.append({"path": f"rgb/train/{number}.png", "boxes": boxes})
        Image.fromarray(pixels).save(folder / entries[-1]["path"], compress_level=3)
    (folder / "train.yaml").write_text(yaml.safe_dump(entries))


def read_frames(folder: Path) -> tuple[list[str], list[list[list[float]]], list[list[int]]]:
    """Paths, boxes and classes, for the baselines."""
    entries = yaml.safe_load((folder / "train.yaml").read_text())
    boxes = [[[float(box[corner]) for corner in CORNERS] for box in entry["boxes"]] for entry in entries]
    classes = [[{"Green": 1, "Red": 3}[box["label"]] for box in entry["boxes"]] for entry in entries]
    return [str(folder / entry["path"]) for entry in entries], boxes, classes


def write_rows(folder: Path) -> None:
    rng = np.random.RandomState(0)
    with h5py.File(folder / "rows.h5", "w") as file:
        rows = file.create_dataset(
            "X", (ROWS, 100, 100), "float32", chunks=(64, 100, 100), compression="gzip", compression_opts=1
        )
        for start in range(0, ROWS, 512):
            rows[start : start + 512] = rng.randint(0, 256, (512, 100, 100)) / 255
        file["y"] = np.arange(ROWS) % 10
