"""The search for near copies among video frames, where nearly every frame has neighbours that the pixels must judge.

python -m benchmarks.copies [--frames 1560 15600] [--root FOLDER]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from framework.core.console import silenced
from framework.index.dataset import DatasetIndex
from framework.index.pixels.copies import originals
from framework.index.pixels.scan import scan_pixels
from framework.index.pixels.thumbnails import Thumbnails
from framework.sources import AutoDetect, ImageFolder, Source

SIDE, CLIP = 352, 60  # pixels, and frames


def write_clips(folder: Path, frames: int) -> None:
    """Each clip pans slowly over a scene of its own, under a light that flickers."""
    rng = np.random.RandomState(0)
    for first in range(0, frames, CLIP):
        coarse = Image.fromarray(rng.randint(30, 200, (8, 12, 3), np.uint8))
        scene = np.asarray(coarse.resize((SIDE + 3 * CLIP, SIDE), Image.Resampling.BICUBIC))
        scene = np.maximum(scene, 16) - rng.randint(0, 16, (*scene.shape[:2], 1), np.uint8)
        (home := folder / str(first // CLIP % 2)).mkdir(parents=True, exist_ok=True)
        for frame in range(min(CLIP, frames - first)):
            view = np.minimum(scene[:, 3 * frame :][:, :SIDE], 230) + np.uint8(rng.randint(24))
            (home / f"{first + frame}.jpg").write_bytes(imagecodecs.jpeg8_encode(view, 85))


def report(source: Source) -> str:
    with silenced():
        reader = DatasetIndex(source).read
        scan_pixels(reader)
        began = time.process_time()
        firsts = originals(reader, near=True)
        seconds = time.process_time() - began
    records = np.arange(len(firsts))
    pairs, copies = len(Thumbnails.of(reader).candidates(records)), (firsts != records).sum()
    return f"{len(records):,} frames: {seconds:.1f} CPU s, for {pairs:,} pairs and {copies:,} copies"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="*", default=[1560])
    parser.add_argument("--root", help="a data set to search too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["INTERLOCK_CACHE"] = f"{name}/cache"
        if options.root:
            print(report(AutoDetect(root=options.root, group_copies="exact")), flush=True)
        for frames in options.frames:
            write_clips(Path(name, str(frames)), frames)
            print(report(ImageFolder(root=f"{name}/{frames}", group_copies="exact")), flush=True)


if __name__ == "__main__":
    main()
