"""`seen.npz`: the records that a run's weights, and those that they came from, were trained or chosen on."""

import json
import zipfile
from pathlib import Path

import numpy as np

from framework.core.errors import ConfigError
from framework.index.pixels.thumbnails import Thumbnails
from framework.index.splits.history import SeenRecords
from framework.io.storage import write_arrays
from framework.runs.records import read_records

SEEN = "seen.npz"


def write_seen(folder: Path, seen: SeenRecords) -> None:
    names = np.frombuffer(json.dumps([list(seen.names), list(seen.files)]).encode(), np.uint8)
    columns = {"names": names, "trained": seen.trained, "hashes": seen.hashes, "groups": seen.groups}
    thumbnails = seen.thumbnails
    if thumbnails.exists.any():
        columns |= {"cells": thumbnails.cells, "tones": thumbnails.tones, "slack": thumbnails.slack}
    write_arrays(folder / SEEN, columns)


def read_seen(folder: Path) -> SeenRecords:
    try:
        with np.load(folder / SEEN, allow_pickle=False) as saved:
            names, files = json.loads(saved["names"].tobytes())
            thumbnails = Thumbnails.missing(len(names))
            if "cells" in saved:
                thumbnails = Thumbnails(saved["cells"], saved["tones"], saved["slack"])
            return SeenRecords(names, files, saved["trained"], saved["hashes"], saved["groups"], thumbnails)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise ConfigError(f"{folder / SEEN} is damaged.", "Restore it from a copy of the run.") from None


def seen_in_records(folder: Path, excluded: set[str]) -> SeenRecords:
    """For a run that is older than that file."""
    lines = [
        line for line in read_records(folder) if line["split"] in ("train", "val") and line["name"] not in excluded
    ]
    hashes = [int(line.get("image", line["hash"]), 16) for line in lines]
    return SeenRecords.by_hash([line["name"] for line in lines], [line["split"] == "train" for line in lines], hashes)
