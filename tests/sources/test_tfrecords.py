import base64
import struct
from pathlib import Path

import numpy as np
import pytest

from framework.core.lazy import tf
from framework.io import tfrecord_frames as frames
from framework.sources import OdTfrecord, Tfrecord
from framework.testing import assert_source_contract
from tests.support import UNET, building, data, read


def serialized(values):
    return tf.io.serialize_tensor(values).numpy()


STORED = {
    "png": ("uint8", lambda pixels: {"img": data.encoded(pixels)}),
    "raw uint8": ("uint8", lambda pixels: {"img": pixels.tobytes()}),
    "raw float32": ("float32", lambda pixels: {"img": pixels.tobytes()}),
    "raw float64": ("float64", lambda pixels: {"img": pixels.tobytes(), "height": 12, "width": 12}),
    "base64": ("uint8", lambda pixels: {"img": base64.urlsafe_b64encode(pixels.tobytes())}),
    "tensor": ("float32", lambda pixels: {"img": serialized(pixels)}),
    "channels first": ("float32", lambda pixels: {"img": serialized(pixels.transpose(2, 0, 1))}),
    "floats": ("float32", lambda pixels: {"img": pixels, "shape": [12, 12, 3]}),
}


@pytest.mark.parametrize("how", STORED)
def test_the_schema_is_inferred(how):
    dtype, store = STORED[how]
    pictures = [data.noise(12, 12).astype(dtype) for _ in range(6)]
    index = building.index(
        data.shard("a.tfrecord", [store(pixels) | {"label": number % 2} for number, pixels in enumerate(pictures)])
    )
    assert np.array_equal([index.read(record)[0] for record in range(6)], pictures)
    assert index.labels.tolist() == [0, 1] * 3 and index.range == (0, 255)
    assert_source_contract(Tfrecord(root="a.tfrecord"))


def test_nothing_to_read_is_refused_at_once(cli):
    assert "is empty" in cli(f"check {data.shard('a.tfrecord', [])}", 3).err
    assert "matches train-*" in cli("check data=tfrecord data.root=train-*", 3).err


def test_a_changed_byte_costs_one_record_and_a_cut_the_rest():
    overrides, path = data.shard("a.tfrecord", data.labelled()), Path("a.tfrecord")
    offsets, content = [frame.offset for frame in frames.read_frames(path)], bytearray(path.read_bytes())
    content[offsets[2] + 40] ^= 1
    path.write_bytes(content)
    found, messages = building.found(overrides)
    assert found == [("record_corrupt", "error", "a.tfrecord#2")] and f"byte {offsets[2]:,}" in messages
    dropping = f"{overrides} validate.record_corrupt.action=drop data.val_fraction=0 train.batch_size=4"
    assert sorted(building.pipeline(dropping).batch(1).records) == [0, 1, 3, 4]
    path.write_bytes(content[:-30])
    assert [record for _, _, record in building.found(overrides)[0]] == ["a.tfrecord#2", "a.tfrecord#4"]


def test_a_huge_declared_length_is_refused_without_reading_it():
    length = struct.pack("<Q", 1 << 60)
    path = data.write("a.tfrecord", length + struct.pack("<I", frames._checksum(length)))
    assert "over the limit" in next(frames.read_frames(path)).problem


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_compression_is_detected(compression):
    overrides = data.shard("shard", data.labelled(), compression)
    assert building.found(overrides)[0] == [] and len(building.index(overrides)) == 5
    assert_source_contract(Tfrecord(root="shard"))
    data.write("shard", Path("shard").read_bytes()[:-4])
    assert [code for code, _, _ in building.found(overrides)[0]] == ["record_corrupt"]


def test_no_room_to_unpack_is_said(cli, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(frames.shutil, "copyfileobj", full)
    assert "no room" in cli(f"check {data.shard('a.gz', data.labelled(), 'GZIP')}", 3).err


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_a_wrong_dtype_is_answered_with_what_fits(cli, dtype):
    overrides = data.shard("a.tfrecord", [{"image": data.noise(10, 20).astype(dtype).tobytes(), "label": 1}])
    assert (
        f"{dtype} [10, 20, 3]" in cli(f"check {overrides} data.features.image={{dtype:float32,shape:[10,20,3]}}", 3).err
    )


def test_wrong_keys_and_lengths_are_never_no_objects(cli):
    data.shard("a.record", [data.od_record(), data.od_record(xmin=None, x_min=[0.1]), data.od_record(xmin=[0.1, 0.2])])
    found, messages = building.found("data=od_tfrecord data.root=a.record")
    assert found == [("record_corrupt", "error", "a.record#1"), ("record_corrupt", "error", "a.record#2")]
    assert (
        "no image/object/bbox/xmin" in messages
        and "image/object/bbox/x_min" in messages
        and "2 xmin, 1 ymin" in messages
    )
    assert "the nearest is image" in cli(f"check {data.shard('b.record', data.labelled())} data.inputs=[imge]", 3).err


def test_od_records_take_their_classes_from_the_label_map_and_text_wins():
    records = [
        data.od_record(2),
        data.od_record(2) | {"image/object/class/text": [b"cat"]},
        {"image/encoded": data.encoded(data.noise())},
    ]
    data.shard("data/train.record", records)
    data.write("data/map.pbtxt", "item { id: 1, name: 'cat' } item { name: '/m/0' id: 2 display_name: \"dog\" }")
    index = building.index("data=od_tfrecord data.root=data")
    assert index.classes.names == ("cat", "dog") and index.box_classes.tolist() == [1, 0]
    assert index.boxes[0] == pytest.approx(np.array([0.1, 0.2, 0.5, 0.8]) * 64)
    assert_source_contract(OdTfrecord(root="data"))


def test_tfds_shards_of_any_length_bring_their_splits_and_class_names():
    for name, count in {
        "set-train.tfrecord-00000-of-00002": 3,
        "set-train.tfrecord-00001-of-00002": 0,
        "set-validation.tfrecord-00000-of-00001": 2,
    }.items():
        data.shard(f"data/{name}", [record | {"id": b"first"} for record in data.labelled(count)])
    data.write("data/label.labels.txt", "cat\ndog\n")
    index = building.index("data=tfrecord data.root=data")
    assert (len(index.indices("train")), len(index.indices("val")), index.classes.names) == (3, 2, ("cat", "dog"))


def test_an_ambiguous_target_lists_the_choices(cli):
    overrides = data.shard("a.tfrecord", [{"image": data.encoded(data.noise()), "age": 1, "mood": 2}])
    assert "data.target=age or data.target=mood" in cli(f"check {overrides}", 3).err
    assert building.index(f"{overrides} data.target=mood").classes.names == ("2",)


@pytest.mark.parametrize("store", [serialized, np.ndarray.tobytes, np.asarray])
def test_a_nan_is_pinned_on_its_shard_record_field_and_pixel(cli, store):
    for number in range(2):
        records = [
            {"before": data.floats(32, 32, 3), "after": data.floats(32, 32, 3), "mask": data.floats(32, 32, 1).round()}
            for _ in range(6)
        ]
        records[3]["after"][5, 7, 1] = np.nan if number else 0
        data.shard(
            f"data/part-{number}.tfrecord",
            [{key: store(values) for key, values in record.items()} for record in records],
        )
    overrides = f"{UNET} data=tfrecord data.root=data data.val_fraction=0"
    (finding,) = cli(f"check {overrides} --json", 3).json["findings"]
    assert (finding["code"], finding["record"]) == ("non_finite", "part-1.tfrecord#3")
    assert "after holds nan at row 5, column 7, channel 1" in finding["message"]
    cli(f"train {overrides} validate=none hydra.run.dir=run", 4)
    incident = read(next(Path("run/incidents").glob("*/incident.json")))
    assert [incident[key] for key in ("cause", "records", "stage", "field", "position")] == [
        "record",
        ["part-1.tfrecord#3"],
        "read",
        "after",
        [5, 7, 1],
    ]
