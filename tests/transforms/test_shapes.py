"""Outlines, keypoints and rotated boxes stay on the pixels that were drawn for them."""

import dataclasses

import numpy as np
import pytest
from pycocotools import mask as reference

from framework import api, sources, transforms
from framework.core.lazy import tf
from framework.fields import Shapes
from framework.index.dataset import DatasetIndex
from framework.sources.formats.outlines import rectangle, rotated
from framework.tasks import Detection
from tests.support import DETECTOR, building
from tests.support.layouts import lay_out
from tests.transforms.test_contracts import STAGES, make

HEIGHT, WIDTH, RECORDS = 96, 128, 6
COLUMNS = ("outlines", "keypoints", "corners")
BORROWED = {"input_range": (0, 255)}
MOVING = [stage for stage in map(make, STAGES) if stage.geometric or isinstance(stage, transforms.MixingTransform)]
MOVING.append(transforms.Mosaic(scale=(0.8, 1.4), stretch=0.2))


class WithShapes(Detection):
    def fields(self, index):
        return (Shapes.of(index, *COLUMNS, mirrored=(1, 0)),)


def painted(polygons, height=HEIGHT, width=WIDTH):
    polygons = [np.ravel(polygon).tolist() for polygon in polygons if np.size(polygon) > 4]
    if not polygons:
        return np.zeros((height, width), bool)
    return reference.decode(reference.merge(reference.frPyObjects(polygons, height, width))) > 0


def drawn_set():
    """Red is a star and a triangle, green is the rotated box, and blue is a bright first point and a dim second."""
    rng, files, annotations = np.random.RandomState(0), {}, []
    for number in range(RECORDS):
        image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        annotations.append({"image_id": number, "category_id": 1, "bbox": [5, 5, 0, 0], "keypoints": [5, 5, 2] * 2})
        for x, y in rng.randint([24, 24], [40, 72], (2, 2)) + np.array([[0, 0], [64, 0]]):
            x, y, degrees = int(x), int(y), int(rng.randint(10, 80))
            angles, radii = np.arange(8) * np.pi / 4, np.tile([13, 7], 4)
            star = np.stack([x + radii * np.cos(angles), y + radii * np.sin(angles)], 1).ravel().tolist()
            outline, box = [star, [x + 6, y + 8, x + 14, y + 8, x + 10, y + 14]], [x - 18, y - 14, 36, 28]
            image[painted(outline), 0] = 255
            image[painted([rotated(rectangle(*box), degrees, x, y)]), 1] = 255
            image[y - 4 : y + 4, x - 12 : x - 4, 2], image[y - 4 : y + 4, x + 4 : x + 12, 2] = 255, 100
            shapes = {"segmentation": outline, "keypoints": [x - 8, y, 2, x + 8, y, 2], "rotation": degrees}
            annotations.append({"image_id": number, "category_id": 1, "bbox": box} | shapes)
        files[f"{number}.png"] = image
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(RECORDS)]
    lay_out(files | {"a.json": {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}})


def examples(mirrored=()):
    drawn_set()
    index = DatasetIndex(sources.Coco(root="data"))
    index = index.replace(objects=index.objects.replace(kept=index.boxes[:, 2] > index.boxes[:, 0]))
    field = Shapes.of(index, *COLUMNS, mirrored=mirrored)
    load = field.loader(index)
    blank = (
        index.example([tf.constant(index.read(n)[0], tf.float32)]).replace(fields=(field,)) for n in range(RECORDS)
    )
    return [load(example, tf.constant(record), []) for record, example in enumerate(blank)]


def outline_mask(outlines, size):
    return painted([points[points[:, 2] == part, :2] for points in outlines for part in (1, 2)], *size)


def core_of(mask):
    """Without the pixels at its edge, which resampling blurs."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (3, 3)).all((2, 3))


def assert_on_pixels(image, labels, level=255, is_whole=True):
    """With `is_whole`, no object in the picture has lost its label."""
    image, size = np.asarray(image), image.shape[:2]
    outlines, keypoints, corners = (np.asarray(labels[name]) for name in COLUMNS)
    assert len(outlines) == len(keypoints) == len(corners) == len(labels["boxes"])
    mask = outline_mask(outlines, size)
    assert (image[core_of(mask), 0] > 0.6 * level).all()
    assert not (is_whole and core_of((image[..., 0] > 200) & ~mask).any())
    for x, y, _ in keypoints[keypoints[..., 2] > 0]:
        assert image[min(int(y), size[0] - 1), min(int(x), size[1] - 1), 2] > 0.2 * level
    for points, box in zip(corners, np.asarray(labels["boxes"]), strict=True):
        in_box = painted([rectangle(*box[:2], *(box[2:] - box[:2]))], *size)
        assert (image[core_of(painted([points], *size) & in_box), 1] > 0.6 * level).all()
    return int(core_of(mask).sum())


def applied(stage, given, seed):
    first, *others = given[seed % RECORDS :] + given[: seed % RECORDS]
    params = stage.draw(tf.constant([seed, 1], tf.int64))
    if isinstance(stage, transforms.MixingTransform):
        return stage.mix(first, others[: stage.partners], params)
    return stage.apply(first, params)


@pytest.mark.parametrize("stage", MOVING, ids=lambda stage: type(stage).__name__)
def test_every_stage_moves_them_with_the_picture(stage):
    given, covered = examples(), 0
    if getattr(stage, "size", None):  # the marks must not shrink to nothing
        stage = dataclasses.replace(stage, size=(90, 110))
    for seed in range(6):
        result = applied(stage, given, seed)
        level = 50 if isinstance(stage, transforms.Mixup) else 255
        is_whole = len(result.boxes) == 2 and not isinstance(stage, transforms.MixingTransform)
        covered += assert_on_pixels(result.image, result.labels, level, is_whole)
    assert covered > 200


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        (transforms.KerasLayer, "keras.layers.RandomRotation", {"factor": 0.2, "fill_mode": "constant"}),
        (transforms.Albumentations, "albumentations.RandomCrop", {"height": 70, "width": 60}),
    ],
)
def test_they_follow_other_libraries(kind, name, arguments):
    given, stage = examples(), kind(fn=name, arguments=arguments, **BORROWED)
    results = [applied(stage, given, seed) for seed in range(3)]
    assert sum(assert_on_pixels(result.image, result.labels, is_whole=False) for result in results) > 100


def test_a_cut_outline_is_the_cut_of_its_mask():
    rng, example = np.random.RandomState(0), examples()[0]
    whole = outline_mask(example.outlines.numpy(), (HEIGHT, WIDTH))
    for x, y, width, height in rng.randint([0, 0, 10, 10], [64, 48, 64, 48], (10, 4)):
        cut = transforms.geometry.window(
            example, tf.constant([x, y], tf.int32), tf.constant([width, height], tf.int32), 0.0
        )
        shown = outline_mask(cut.outlines.numpy() + np.array([x, y, 0]), (HEIGHT, WIDTH))
        expected = whole & painted([rectangle(x, y, width, height)])
        assert (shown != expected).sum() <= 4 + 0.05 * expected.sum()
        places, visible = cut.keypoints.numpy()[..., :2], cut.keypoints.numpy()[..., 2] > 0
        assert (visible == ((places >= 0) & (places <= [width, height])).all(-1)).all()


def test_a_mirror_swaps_left_and_right_points_and_keeps_corners_clockwise():
    flipped = applied(transforms.Flip(probability=1), examples(mirrored=(1, 0)), 0).to_numpy()
    assert [flipped.image[int(y), int(x), 2] for x, y, _ in flipped.keypoints[0]] == [100, 255]
    (ax, ay), (bx, by) = np.diff(flipped.corners[0, :3], axis=0)
    assert ax * by - ay * bx > 0


def test_a_task_that_asks_for_them_gets_them_in_its_batches():
    drawn_set()
    overrides = f"{DETECTOR} data=coco data.root=data task._target_={__name__}.WithShapes input.size=[96,128]"
    overrides += " augment=none +augment.turn={_target_:framework.transforms.Affine}"
    overrides += " +augment.mosaic={_target_:framework.transforms.Mosaic}"
    resolved = building.resolved(overrides)
    assert "shapes_dropped" not in {finding.code for finding in resolved.findings.all}
    covered = 0
    for batch in api.dataset(api.compose(*overrides.split())).take(2):
        images = batch["image"].numpy()
        for slot, image in enumerate(255 * (images - images.min()) / np.ptp(images)):
            labels = {name: batch[name][slot] for name in (*COLUMNS, "boxes")}
            covered += assert_on_pixels(image, labels, is_whole=False)
    assert covered > 200
