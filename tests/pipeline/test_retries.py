"""A read error that passes costs a warning, and nothing else."""

import dataclasses
import errno
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from framework.core.errors import RecordError
from framework.core.lazy import tf
from framework.engine.devices.devices import Devices
from framework.engine.predict.evaluation import Evaluator
from framework.engine.train.feed import Feed
from framework.engine.train.loop import Loop
from framework.index.dataset import DatasetIndex
from framework.io import retrying
from framework.pipeline.decoding import Decoder, is_read_failure
from framework.sources import ImageFolder, OdTfrecord
from tests.support import CLASSIFIER, assert_same_run, building, data
from tests.support.layouts import each, lay_out

FAILURES = Counter()  # still to come, by record


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnABadDisk(ImageFolder):
    def load(self, record):
        if FAILURES[record.name] > 0:
            FAILURES[record.name] -= 1
            raise OSError(errno.EIO, "Input/output error", record.files[0])
        return super().load(record)


@pytest.fixture
def source():
    FAILURES.clear()
    return OnABadDisk(root=str(lay_out(each("a/{}.png") | each("b/{}.png"))), val_fraction=0)


def test_indexing_and_reading_try_again(source, capsys):
    FAILURES["a/2.png"] = 1
    index = DatasetIndex(source)
    FAILURES["a/2.png"] = 1
    assert index.readable.all() and index.read(2)[0].any()
    assert capsys.readouterr().err.count("worked when it was tried again") == 2


def test_an_outage_is_reported_but_not_remembered(source):
    FAILURES["a/2.png"] = 99
    assert "Input/output error" in DatasetIndex(source).catalog.notes["problems"][0][2]
    FAILURES.clear()
    index = DatasetIndex(source)
    FAILURES["b/0.png"] = 99
    assert index.readable.all() and [record for record, *_ in index.pixels.problems] == [6]
    FAILURES.clear()
    assert not DatasetIndex(source).pixels.problems


def test_the_scan_forgets_a_failure_to_load_however_it_is_worded(source, monkeypatch):
    def refuse(self, record):
        raise RecordError("the server is busy")

    index = DatasetIndex(source)
    with monkeypatch.context() as patch:
        patch.setattr(OnABadDisk, "load", refuse)
        assert len(index.pixels.problems) == 12
    assert not DatasetIndex(source).pixels.problems


def test_a_dead_disk_is_not_waited_for_at_every_record(source, monkeypatch):
    pauses = []
    monkeypatch.setattr(retrying, "RETRIES", 2)
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=pauses.append))
    index = DatasetIndex(source)
    FAILURES.update(dict.fromkeys(index.names, 99))
    assert not any(map(index.read.loads, range(12))) and len(pauses) == 3


def test_tensorflows_failure_to_read_a_shard_is_one_to_retry():
    data.shard("train.record", [data.od_record() for _ in range(2)])
    decoder = Decoder(DatasetIndex(OdTfrecord(root="train.record", val_fraction=0)))
    Path("train.record").unlink()
    with pytest.raises(tf.errors.OpError) as raised:
        list(tf.data.Dataset.from_tensors(0).map(decoder))
    assert is_read_failure(raised.value)


def test_recalibration_waits_for_files_that_vanish_and_gives_up_if_they_stay_away(source, monkeypatch):
    resolved = building.resolved(f"{CLASSIFIER} data=image_folder data.root=data cache.frames=false validate=none")
    feed = Feed(building.pipeline(resolved), resolved.plan.task.targets, Devices.start(resolved.plan.runtime))
    steady = [batch.digest for batch in feed.first_valid(3, ())]
    Path("data").rename("away")
    assert not list(feed.first_valid(1, ()))
    monkeypatch.setattr(retrying, "RETRIES", 2)
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: Path("away").rename("data")))
    assert [batch.digest for batch in feed.first_valid(3, ())] == steady and len(steady) == 3


@pytest.mark.slow
def test_files_that_vanish_for_a_moment_change_nothing_in_training_or_evaluation(source, monkeypatch, capsys):
    overrides = f"{CLASSIFIER} data=image_folder data.root=data cache.frames=false validate=none eval.recalibrate=0"
    building.stopped(overrides, "steady", step=0)

    def vanishing(method):
        def call(self, *arguments):
            Path("data").rename("away")
            return method(self, *arguments)

        return call

    monkeypatch.setattr(Loop, "run", vanishing(Loop.run))
    monkeypatch.setattr(Evaluator, "score", vanishing(Evaluator.score))
    monkeypatch.setattr(retrying, "RETRIES", 2)
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: Path("away").rename("data")))
    assert not building.stopped(overrides, "shaken", step=0).incidents
    assert_same_run("steady", "shaken")
    assert capsys.readouterr().err.count("worked when it was tried again") >= 2
