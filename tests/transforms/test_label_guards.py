"""What a user's stage may do to labels."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from framework.core.lazy import tf
from framework.pipeline.motion import labels_left_behind
from framework.transforms import Affine, Example, Flip, Transform
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, data, read, shared_run
from tests.support.stages import relabel

BOXES = f"{DETECTOR} {DEMO} augment=none"


@pytest.mark.parametrize(
    ("task", "change", "said"),
    [
        (BOXES, "inverted", "which is inverted"),
        (BOXES, "outside", "leaves the image"),
        (BOXES, "nan_box", "is nan"),
        (BOXES, "fewer_classes", "the number of boxes and of classes"),
        (BOXES, "unknown_class", "but the classes are 0 to 3"),
        (f"{UNET} {DEMO}", "unknown_mask", "255"),
        (f"{UNET} {DEMO}", "small_mask", "not the image's"),
        (f"{CLASSIFIER} {DEMO}", "share", "from 0 to 1"),
        (shared_run("multilabel"), "tags", "from 0 to 1"),
        (shared_run("regressor"), "numbers", "far beyond"),
    ],
    ids=lambda value: value if " " not in value else "",
)
def test_the_graph_flags_a_broken_label_and_the_trace_words_it(task, change, said):
    pipeline = building.pipeline(f"{task} {relabel(change)}")
    record = int(pipeline.index.box_records[0]) if len(pipeline.index.boxes) else 0
    flag = tf.function(lambda record: pipeline.runner.run(record, 0)[1].is_valid, autograph=False)
    first = next(seen for seen in pipeline.trace(record)[0] if seen.fault)
    assert not flag(tf.constant(record)) and first.stage == "mine" and said in first.fault.message


def test_the_dry_run_refuses_a_stage_that_breaks_labels(cli):
    (finding,) = cli(f"check {BOXES} {relabel('inverted')} --json", 3).findings("stage_breaks_labels")
    assert "after augment.mine, boxes[0] is" in finding["message"]


def test_the_dry_run_refuses_targets_out_of_range(cli):
    x = data.floats(10, 12, 12, 1)
    found = cli(f"check {UNET} {data.hdf5('a.h5', {'x': x, 'y': x**2})} {relabel('target')} --json", 3)
    assert "outside the targets' range" in found.findings("stage_breaks_labels")[0]["message"]


@pytest.mark.slow
def test_a_rare_fault_among_fused_stages_halts_the_run_and_names_the_stage(cli):
    stage = relabel("inverted", ",probability:0.2,after:brightness")
    cli(f"train {DETECTOR} {DEMO} {stage} validate.stage_breaks_labels.action=ignore hydra.run.dir=run", 4)
    (incident,) = map(read, Path("run").glob("incidents/*/incident.json"))
    assert (incident["cause"], incident["stage"]) == ("stage", "mine")


def test_the_dry_run_refuses_a_function_that_mirrors_under_the_boxes(cli):
    stage = "+augment.mine={_target_:framework.transforms.Apply,fn:tests.support.stages.mirror,input_range:[0,255]}"
    (finding,) = cli(f"check {BOXES} {stage} --json", 3).findings("stage_moves_pixels")
    assert "does not move the boxes" in finding["message"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPixels(Transform):
    change: object

    def apply(self, example, params):
        return example.map_images(self.change)


def resized(image, side, method="bilinear"):
    return tf.image.resize(image, [side, side], method)


def masked(seed):
    pixels = resized(np.random.RandomState(seed).rand(8, 8, 3) * 255, 64)
    return Example(images={"image": pixels}, range=(0.0, 255.0), mask=np.zeros((64, 64, 1), np.int32))


def turned(image):
    params = {"degrees": 12.0, "scale": 1.0, "shear": 0.0, "shift_x": 0.0, "shift_y": 0.0}
    return Affine().apply(Example(images={"image": image}, range=(0.0, 255.0)), params).image


MOVES = {
    "mirror": lambda image: image[::-1],
    "transpose": lambda image: tf.transpose(image, [1, 0, 2]),
    "shift": lambda image: tf.roll(image, 4, 1),
    "zoom": lambda image: resized(image[8:-8, 8:-8], 64),
    "turn": turned,
    "mirror and darken": lambda image: image[:, ::-1] * 0.3,
}
STAYS = {
    "invert": lambda image: 255 - image,
    "standardise": tf.image.per_image_standardization,
    "blur": lambda image: tf.nn.avg_pool2d(image[None], 11, 1, "SAME")[0],
    "pixelate": lambda image: resized(resized(image, 16, "area"), 64, "nearest"),
    "edges": lambda image: tf.norm(tf.image.sobel_edges(image[None])[0], axis=-1),
    "erase": lambda image: image * (np.arange(64) % 32 > 18)[:, None],
    "jpeg": lambda image: tf.image.adjust_jpeg_quality(image / 255, 10) * 255,
    "channels": lambda image: image[..., ::-1],
    "black": tf.zeros_like,
}


@pytest.mark.parametrize("name", [*MOVES, *STAYS])
def test_a_move_is_told_from_a_change_of_tone_or_texture(name):
    found = labels_left_behind(OnPixels(change=(MOVES | STAYS)[name]), masked(len(name)))
    assert (found[0] if found else None) == (["mask"] if name in MOVES else None)


def test_a_stage_that_moves_labels_too_passes_although_they_look_the_same():
    assert labels_left_behind(Flip(), masked(0)) is None
