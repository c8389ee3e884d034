"""Files are decoded once and quickly, and large photos are kept at the size that training can use."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framework.core.errors import ConfigError, RecordError
from framework.core.lazy import tf
from framework.engine.predict.evaluation import Evaluator
from framework.engine.predict.inference import Inference
from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.index.pixels.scan import scan_pixels
from framework.io import images
from framework.io.shrinking import shrunk, shrunk_in_graph, shrunk_sizes
from framework.pipeline.batch import Batch
from framework.pipeline.decoding import Decoder
from framework.plan.resolved import ResolvedPlan, index_for
from framework.runs.checkpoints import Checkpoint
from framework.workflows.train import train
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, data, stage


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]), st.integers(1, 20))
def test_shrinking_takes_rounded_means_and_the_graph_agrees(height, width, channels, side):
    pixels = np.random.RandomState(side).randint(0, 256, (height, width, channels), np.uint8)
    small = shrunk(pixels, side)
    assert list(small.shape[:2]) == shrunk_sizes(np.array([height, width]), side).tolist()
    assert min(small.shape[:2]) >= min(side, height, width)
    assert np.array_equal(small, shrunk_in_graph(tf.constant(pixels), side))
    factor = max(min(min(height, width) // side, 64), 1)
    left, top = width % factor // 2, height % factor // 2
    box = left, top, left + width // factor * factor, top + height // factor * factor
    assert abs(np.asarray(Image.fromarray(pixels[..., 0]).reduce(factor, box), int) - small[..., 0]).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("PNG", {}), ("JPEG", {"progressive": True}), ("JPEG", {"keep_rgb": True})]
    + [("JPEG", {"subsampling": number}) for number in range(3)],
)
def test_the_quick_decoders_agree_with_pillow_and_notice_a_file_that_is_cut_short(kind, options, channels):
    content = data.encoded(data.noise(37, 53, channels), kind, **options)
    assert np.array_equal(images.decode(content).squeeze(), Image.open(io.BytesIO(content)))
    with pytest.raises(RecordError):
        images.decode(content[: len(content) * 3 // 4])


def test_the_quick_decoders_agree_with_pillow_on_other_peoples_files(shared, monkeypatch):
    def decoded(path):
        try:
            return images.decode(path.read_bytes()).tolist()
        except RecordError as error:
            return str(error)

    paths = [path for path in (shared / "image_formats").rglob("*") if path.suffix in (".png", ".jpg", ".jpeg")]
    paths = [path for path in paths if path.stat().st_size < 50_000]
    quick = list(map(decoded, paths))
    monkeypatch.setattr(images, "_plain_bands", lambda *_: None)
    assert len(paths) > 20 and [path for path, own in zip(paths, quick, strict=True) if decoded(path) != own] == []


def test_cached_jpegs_are_what_tensorflow_decodes():
    for number in range(6):
        content = data.encoded(data.noise(21, 35), "JPEG", subsampling=number % 3, progressive=number > 2)
        data.write(f"data/{number % 2}/{number}.jpg", content)
    index = building.index(f"{CLASSIFIER} data=image_folder data.root=data")
    assert all(np.array_equal(Decoder(index)(tf.constant(record))[0], index.read(record)[0]) for record in range(6))
    for record, path in enumerate(index.catalog.paths):  # the decoder leaves the progressive ones to Python
        theirs = tf.io.decode_jpeg(Path(path).read_bytes(), dct_method="INTEGER_ACCURATE")
        assert np.array_equal(theirs, index.read(record)[0])


def test_progressive_jpegs_that_were_cut_and_given_an_end_are_the_same_without_the_cache():
    for number in range(12):
        content = data.encoded(data.noise(90, 120), "JPEG", progressive=True)
        data.write(f"data/{number % 2}/{number}.jpg", content[: 300 + 200 * number] + b"\xff\xd9")
    index = building.index(f"{CLASSIFIER} data=image_folder data.root=data")
    readable = set(np.flatnonzero(index.readable)) - {record for record, *_ in scan_pixels(index.read).problems}
    same = [np.array_equal(Decoder(index)(tf.constant(one))[0], index.read(one)[0]) for one in readable]
    assert len(same) > 6 and all(same)


def test_training_decodes_each_file_once_for_the_scan_and_the_cache(monkeypatch):
    plan, decode, decoded = building.plan(f"{CLASSIFIER} {data.folders()}"), images.decode, []
    monkeypatch.setattr(images, "decode", lambda content, *a, **k: decoded.append(content) or decode(content, *a, **k))
    dataset = building.pipeline(ResolvedPlan.of(plan, index_for(plan, training=True)), training=True).batches()
    for path in Path("data").rglob("*.png"):
        path.unlink()
    assert Batch(next(iter(dataset))).is_valid.all() and len(decoded) == len(set(decoded)) == 12


def test_auto_shrinks_large_photos_to_what_the_stages_can_use():
    for number in range(4):
        data.write(f"big/{number % 2}/{number}.jpg", data.encoded(np.full((1000, 1200), 60 * number, np.uint8), "JPEG"))
    big = f"{CLASSIFIER} data=image_folder data.root=big input.size=[40,100] validate=none"
    own_move = "+augment.pad={_target_:framework.transforms.RandomPad,max_padding:[9,9]}"
    sides = {"": 115, "augment=none": 100, stage("darken"): 115, own_move: None, "input.size=[600,600]": None}
    assert {more: building.resolved(f"{big} {more}").plan.input.frame_side for more in sides} == sides
    assert building.resolved(f"{CLASSIFIER} {data.folders()}").plan.input.frame_side is None
    with pytest.raises(ConfigError, match="frame_side cannot shrink frames"):
        building.resolved(f"{UNET} {DEMO} input.frame_side=8")


def test_boxes_follow_shrunk_frames_with_and_without_the_cache():
    overrides = f"{DETECTOR} {data.voc([[('cat', 30, 20, 90, 80)]] * 4, size=(131, 101))} augment=none"
    whole, uncached = (building.pipeline(f"{overrides} input.frame_side={side}") for side in ("null", 32))
    cached = building.pipeline(f"{overrides} input.frame_side=32", training=True)
    assert min(cached.trace(0)[0][0].example.image.shape[:2]) == 33
    assert cached.batch(1).digest == uncached.batch(1).digest
    np.testing.assert_allclose(*(one.trace(0)[0][-1].example.boxes for one in (whole, cached)), atol=1e-4)


@pytest.mark.slow
def test_prediction_shrinks_as_evaluation_does():
    overrides = f"{CLASSIFIER} {data.folders()} input.size=[4,4] input.frame_side=5"
    best = Checkpoint.load(train(building.plan(overrides), Path("run")).checkpoints.best)
    resolved = building.resolved(overrides)
    step = building.train_step(resolved)
    evaluator = Evaluator(resolved, evaluation_pipeline(resolved, open_reader(resolved)), step.network, step.devices)
    scored = next(evaluator.examples(step.network.state_from(best.arrays), np.arange(2, dtype=np.int32)))
    predicted = Inference(resolved.plan, best)([tf.constant(resolved.index.read(0)[0])])
    for name, values in scored.prediction.items():
        np.testing.assert_allclose(predicted[name], values, atol=1e-5)
