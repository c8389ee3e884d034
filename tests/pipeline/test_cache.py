"""The cache never changes a batch or accuses a record, whatever happens to it. Data that changes is named."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from framework.core.errors import DataError
from framework.io.cache import cache_root
from framework.io.mapping import mapped
from framework.pipeline.batch import Batch
from framework.workflows.train import train
from tests.support import CLASSIFIER, DEMO, DETECTOR, building, data

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc, or to delete an open file")
PLAIN = f"{CLASSIFIER} augment=none train.steps=100"
DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": lambda path: path.write_bytes(b"\xff" * path.stat().st_size),
    "removed": Path.unlink,
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INTERLOCK_CACHE", str(tmp_path / "cache"))


def digests(pipeline, count=3):
    return [Batch(batch).digest for batch in pipeline.batches().take(count)]


def spoil(kind, how):
    files = [path for path in (cache_root() / kind).glob("[!.]*/**/[!.]*") if path.is_file()]
    assert files
    for path in files:
        DAMAGE[how](path)


def test_the_frame_cache_never_changes_a_batch():
    overrides = f"{DETECTOR} {DEMO} train.steps=100"
    off = digests(building.pipeline(f"{overrides} cache.frames=false", training=True), 6)
    assert not (cache_root() / "frames").exists()
    assert digests(building.pipeline(f"{overrides} cache.budget_gb=0.0005", training=True), 6) == off
    (partial,) = (cache_root() / "frames").glob("[!.]*")
    assert 0 < (np.load(partial / "offsets.npy") >= 0).sum() < 10
    assert digests(building.pipeline(overrides, training=True), 6) == off


def test_a_cache_that_a_kill_left_half_built_is_made_again():
    overrides = f"{PLAIN} {data.folders()}"
    expected = digests(building.pipeline(overrides, training=True))
    (folder,) = (cache_root() / "frames").glob("[!.]*")
    (folder.rename(folder.with_name(f".{folder.name}.draft")) / "0").write_bytes(b"torn")
    assert digests(building.pipeline(overrides, training=True)) == expected
    data.picture("data/a/0.png")
    assert digests(building.pipeline(overrides, training=True)) != expected


@pytest.mark.parametrize(("kind", "how"), [("frames", "overwritten"), ("index", "cut"), ("scan", "removed")])
def test_an_entry_that_was_damaged_between_runs_is_made_again(kind, how, capsys):
    overrides = f"{PLAIN} {data.folders()}"
    expected, findings = digests(building.pipeline(overrides, training=True)), building.found(overrides)
    spoil(kind, how)
    assert digests(building.pipeline(overrides, training=True)) == expected
    assert building.found(overrides) == findings
    assert "is damaged, so it is made again" in capsys.readouterr().err


@on_linux
def test_clearing_the_cache_during_a_run_does_not_reach_its_batches():
    pipeline = building.pipeline(f"{PLAIN} {data.folders()}", training=True)
    expected = digests(pipeline)
    for kind in ("frames", "index", "scan"):
        spoil(kind, "removed")
    assert digests(pipeline) == expected and pipeline.index.names[0] == "a/0.png"


@on_linux
@pytest.mark.parametrize(("archive", "how"), [("zip", "removed"), ("zip", "overwritten"), ("npz", "removed")])
def test_unpacked_files_that_are_lost_during_a_run_accuse_no_record(archive, how):
    data.folders("loose")
    shutil.make_archive("data", "zip", "loose")
    np.savez("data.npz", x=[data.noise() for _ in range(12)], y=np.arange(12) % 2)
    source = {"zip": "image_folder", "npz": "numpy"}[archive]
    pipeline = building.pipeline(f"{PLAIN} data={source} data.root=data.{archive} cache.frames=false")
    expected = digests(pipeline)
    spoil("unpacked", how)
    assert digests(pipeline) == expected and not pipeline.index.read.changed()


def test_a_shard_is_unpacked_again_into_a_cache_behind_a_link(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "cache").symlink_to("disk")
    index = building.index(f"{PLAIN} {data.shard('train.tfrecord', data.labelled(), 'GZIP')}")
    spoil("unpacked", "removed")
    assert index.read(0)[0].any()


@on_linux
def test_a_mapped_file_takes_no_private_memory():
    def private_kilobytes():
        return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])

    os.truncate(data.write("large", b"\x07"), 1 << 27)
    before = private_kilobytes()
    values = mapped(Path("large"), "uint8")
    assert values[::4096].sum() == 7 and private_kilobytes() < before + 50_000


def train_and(change, overrides):
    return train(building.plan(overrides), Path("run"), enough=lambda line: line["step"] == 1 and change() is None)


def test_a_record_that_changes_behind_the_frame_cache_is_named(capsys):
    overrides = f"{PLAIN} {data.folders()} train.steps=12 eval.every=4 eval.recalibrate=0"
    run = train_and(lambda: [data.picture("data/a/3.png", 24, 24), Path("data/b/1.png").touch()], overrides)
    assert run.manifest["status"] == "finished" and run.manifest["changed_records"] == ["a/3.png"]
    assert capsys.readouterr().err.count("1 record changed on disk during this run: a/3.png") == 1


def test_a_record_that_changes_without_the_frame_cache_halts_the_run_by_name():
    with pytest.raises(DataError, match=r"a/3.png cannot be read: its file has changed since"):
        train_and(
            lambda: data.picture("data/a/3.png", 24, 24),
            f"{PLAIN} {data.folders()} cache.frames=false data.val_fraction=0",
        )
