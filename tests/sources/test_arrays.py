import os
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from framework.pipeline.decoding import Decoder
from framework.sources import Hdf5, Numpy
from framework.testing import assert_source_contract
from tests.support import CLASSIFIER, UNET, building, data, read

X, Y = data.floats(12, 8, 8, 3), np.arange(12) % 3
LAYOUTS = {
    "plain": {"images": X, "labels": Y},
    "flattened": {"X": X.reshape(12, -1), "y": Y[:, None].astype(float)},
    "channels first": {"data": X.transpose(0, 3, 1, 2), "label": np.eye(3)[Y]},
    "groups": {"train/x": X[:8], "train/y": Y[:8], "val/x": X[8:], "val/y": Y[8:]},
    "suffixes": {"x_train": X[:8], "y_train": Y[:8], "x_val": X[8:], "y_val": Y[8:]},
    "text": {"pixels": X, "kind": np.array([b"0", b"1", b"2"])[Y]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hdf5_layouts_need_only_the_root(layout):
    index = building.index(data.hdf5("a.h5", LAYOUTS[layout], compression="gzip"))
    assert np.array_equal([index.read(record)[0] for record in range(12)], X)
    assert index.labels.tolist() == Y.tolist() and index.range == (0, 1)
    assert len(index.indices("val")) == (4 if layout in ("groups", "suffixes") else 0)
    assert_source_contract(Hdf5(root="a.h5"))


def test_a_file_per_split_and_class_names():
    for split in ("train", "valid", "test"):
        data.hdf5(
            f"data/{split}.h5",
            {"x": data.floats(6, 8, 8), "y": np.arange(6) % 2, "classes": np.array([b"cat", b"dog"])},
        )
    index = building.index("data=hdf5 data.root=data")
    assert sorted(index.split_names) == ["test", "train", "val"] and index.classes.names == ("cat", "dog")
    assert index.names[index.indices("val")[1]] == "valid.h5#1"


def test_numpy_archives_and_folders():
    np.savez_compressed("a.npz", **LAYOUTS["suffixes"])
    Path("data").mkdir()
    for name, values in LAYOUTS["suffixes"].items():
        np.save(f"data/{name}.npy", values)
    for root in ("a.npz", "data"):
        index = building.index(f"data=numpy data.root={root}")
        assert np.array_equal([index.read(record)[0] for record in range(12)], X)
        assert index.indices("val").tolist() == [8, 9, 10, 11]
        assert_source_contract(Numpy(root=root))


def test_an_archive_that_is_replaced_under_the_same_size_and_time_is_unpacked_again():
    for pixels in (X, 1 - X):
        np.savez("a.npz", x=pixels, y=Y)
        os.utime("a.npz", (0, 0))
        assert np.array_equal(building.index("data=numpy data.root=a.npz").read(0)[0], pixels[0])


def test_a_file_that_this_process_has_open_is_read():
    overrides = data.hdf5("a.h5", LAYOUTS["plain"])
    with h5py.File("a.h5"):
        assert np.array_equal(building.index(overrides).read(0)[0], X[0])


@pytest.mark.parametrize("recipe, target", [(CLASSIFIER, Y), (UNET, 1 - X)])
def test_small_rows_take_one_call_into_python_a_batch_and_give_the_same_batches(monkeypatch, recipe, target):
    overrides = f"{recipe} {data.hdf5('a.h5', {'x': X, 'y': target})} augment=strong ~augment.mosaic"
    pipeline = building.pipeline(overrides)
    together = [pipeline.batch(step).digest for step in (1, 4)]
    assert pipeline._reader.pixels_together
    monkeypatch.setattr(Decoder, "reads_together", False)
    assert [building.pipeline(overrides).batch(step).digest for step in (1, 4)] == together


def test_a_pickled_array_is_never_loaded(cli):
    np.savez("a.npz", x=np.array([{}], object), y=Y)
    assert "cannot be opened" in cli("check data=numpy data.root=a.npz", 3).err


def test_lengths_blank_rows_and_a_cut_file(cli):
    found, messages = building.found(data.hdf5("uneven.h5", {"X": X, "y": Y[:11]}))
    assert found == [("record_corrupt", "error", "uneven.h5#11")] and "X has 12 rows but y has 11" in messages
    blank = np.concatenate([X[:11], 0 * X[:1]])
    assert building.found(data.hdf5("blank.h5", {"X": blank, "y": Y}))[0] == [("image_constant", "warn", "blank.h5#11")]
    data.write("data/cut.h5", Path("blank.h5").read_bytes()[:3000])
    assert cli("check data=hdf5 data.root=data --json", 3).findings("record_corrupt")[0]["record"] == "cut.h5"
    data.hdf5("data/whole.h5", {"X": X, "y": Y})
    assert building.found("data=hdf5 data.root=data")[0] == [("record_corrupt", "error", "cut.h5")]


def test_compressed_chunks_are_read_once_an_epoch_and_the_order_is_still_a_permutation(monkeypatch):
    overrides = data.hdf5(
        "a.h5", {"x": data.floats(1024, 8, 8), "y": np.arange(1024) % 2}, compression="gzip", chunks=(16, 8, 8)
    )
    pipeline = building.pipeline(f"{overrides} data.val_fraction=0 augment=none train.batch_size=64")
    reads, read_block = [], Hdf5.read_block
    monkeypatch.setattr(Hdf5, "read_block", lambda *arguments: reads.append(1) or read_block(*arguments))
    order = np.concatenate([batch["records"][:, 0] for batch in pipeline.batches(1).take(16)])
    assert sorted(order) == list(range(1024)) and building.resolved(overrides).plan.data.block == 16
    assert 20 < len(reads) <= 64 + 20  # it reads ahead into the next epoch
    assert len(set(order[:64] // 16)) > 8 and pipeline.batch(9).records == order[512:576].tolist()


@pytest.mark.parametrize("shuffle", [False, True])
def test_whole_chunks_give_what_h5py_gives_and_a_damaged_one_is_named(shuffle):
    overrides = data.hdf5("a.h5", {"x": X, "y": Y}, compression="gzip", chunks=(5, 8, 8, 3), shuffle=shuffle)
    index = building.index(overrides)
    assert np.array_equal([index.read(record)[0] for record in range(12)], X)
    with h5py.File("a.h5", locking=False) as file:
        offset = file["x"].id.get_chunk_info(1).byte_offset
    content = Path("a.h5").read_bytes()
    data.write("b.h5", content[: offset + 50] + b"spoilt" + content[offset + 56 :])
    assert building.found("data=hdf5 data.root=b.h5")[0] == [
        ("record_corrupt", "error", f"b.h5#{row}") for row in range(5, 10)
    ]


def test_chunks_are_only_read_under_h5pys_lock():
    index = building.index(data.hdf5("a.h5", {"x": X, "y": Y}, compression="gzip", chunks=(5, 8, 8, 3)))
    array, locked = index.source.open(Path("a.h5"))["x"], []
    spy = mock.Mock(chunks=array.chunks, shape=array.shape, dtype=array.dtype, ndim=4, compression="gzip")
    spy.id.get_create_plist = array.id.get_create_plist
    spy.id.read_direct_chunk = lambda at: (
        locked.append(h5py._objects.phil._is_owned()) or array.id.read_direct_chunk(at)
    )
    assert np.array_equal(index.source.read_block(spy, 5), X[5:10]) and locked == [True]


def test_a_folder_with_a_batch_per_file(cli):
    for number in range(2):
        x = data.floats(1000, 100, 100)
        data.hdf5(f"data/batch_{number}.h5", {"X": x, "y": 1 - x})
    cli(f"train {UNET} data=hdf5 data.root=data data.val_fraction=0.01 hydra.run.dir=run")
    assert read("run/records.jsonl")[1500]["name"] == "batch_1.h5#500" and read("run/metrics.json")["psnr"] > 0


def test_numbers_that_are_no_classes_are_refused(cli):
    assert "no classes, masks or images" in cli(f"check {data.hdf5('a.h5', {'X': X, 'y': data.floats(12)})}", 3).err
