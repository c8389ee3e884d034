"""Scores of masks, keypoints and rotated boxes against pycocotools and Shapely, and their geometry."""

import contextlib
import copy
import io

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from framework.core.lazy import tf
from framework.core.rotated import rotated_iou
from framework.fields import outlines
from framework.models.detectors.heads.sampling import grid_over, sampled
from framework.models.detectors.postprocessing import PostProcessor
from framework.sources.formats.outlines import rectangle, rotated
from framework.tasks.shapes.masks import pasted
from tests.support import building
from tests.support.layouts import lay_out

HEIGHT, WIDTH, IMAGES = 150, 200, 8
SCALE = np.array([0.5, 0.25], np.float32)  # of the model's input


def turned(x, y, width, height, degrees):
    return np.reshape(rotated(rectangle(x - width / 2, y - height / 2, width, height), degrees, x, y), (4, 2))


def bounds(points):
    return np.concatenate([points.min(0), points.max(0)])


def runs_of(pixels):
    runs = coco.encode(np.asfortranarray(pixels, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def mask_pair(rng, box, is_crowd):
    """A label as a polygon, or as run lengths with a hole, and a maker of detections near it."""
    centre, half, angles = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2, np.arange(12) * np.pi / 6
    polygon = (centre + half * rng.uniform(0.85, 1, (12, 1)) * np.c_[np.cos(angles), np.sin(angles)]).round(1)
    label = [polygon.ravel().tolist()]
    if is_crowd or rng.rand() < 0.4:
        radii = np.hypot(*((np.indices((HEIGHT, WIDTH))[::-1].T + 0.5 - centre) / half).T)
        label = runs_of((radii < 1) & (radii > 0.2))

    def detection(noise):
        radii = np.hypot(*(np.indices((14, 14)) / 6.5 - 1))
        region = box + rng.randn(4) * noise * np.tile(half, 2)
        return {"masks": (1.5 - radii).clip(0, 1), "mask_boxes": region * np.tile(SCALE, 2)}

    return {"segmentation": label}, detection


def keypoint_pair(rng, box, is_crowd, count):
    points = rng.uniform(box[:2], box[2:], (count, 2)).round(1)
    flags = rng.randint(0, 3, (count, 1)) * (rng.rand() > 0.2 and not is_crowd)

    def detection(noise):
        return {
            "keypoints": np.c_[(points + rng.randn(count, 2) * noise * (box[2:] - box[:2])) * SCALE, np.ones(count)]
        }

    return {
        "keypoints": np.c_[points * (flags > 0), flags].ravel().tolist(),
        "num_keypoints": int((flags > 0).sum()),
    }, detection


def corner_pair(rng, box, is_crowd):
    centre, sides, degrees = (box[:2] + box[2:]) / 2, box[2:] - box[:2], int(rng.randint(1, 90))

    def detection(noise):
        shift, growth, turn = np.split(rng.randn(5) * noise, [2, 4])
        corners = turned(*(centre + shift * sides / 2), *(sides * np.exp(growth)), degrees + 40 * turn[0])
        return {"corners": corners * SCALE}

    return {"rotation": degrees, "polygon": turned(*centre, *sides, degrees).tolist()}, detection


def scored(recipe, make_pair, seed):
    """Our scores, the COCO document, and the detections in the files' pixels."""
    rng, annotations, predictions = np.random.RandomState(seed), [], []
    for image in range(IMAGES):
        rows = []
        for _ in range(rng.randint(1, 5)):
            corner, sides, category = rng.randint([20, 20], [90, 60]), rng.randint(14, [80, 60]), int(rng.randint(2))
            box, is_crowd = np.concatenate([corner, corner + sides]).astype(float), rng.rand() < 0.15
            label, detection = make_pair(rng, box, is_crowd)
            names = {"id": len(annotations) + 1, "image_id": image, "category_id": category + 1}
            area = float(sides.prod() * rng.uniform(0.5, 1))
            annotations.append(
                names | label | {"bbox": [*box[:2], *map(float, sides)], "area": area, "iscrowd": int(is_crowd)}
            )
            for noise in rng.choice([0.02, 0.08, 0.2], rng.randint(1, 4)):
                guess = category if rng.rand() < 0.9 else 1 - category
                rows.append(
                    {"boxes": box * np.tile(SCALE, 2), "scores": rng.rand(), "classes": guess} | detection(noise)
                )
        predictions.append({name: np.array([row[name] for row in rows]) for name in rows[0]})
    document = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH} for n in range(IMAGES)],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
    }
    lay_out({f"{n}.png": np.full((HEIGHT, WIDTH, 3), n, np.uint8) for n in range(IMAGES)} | {"a.json": document})
    resolved = building.resolved(f"+recipe={recipe} data=coco data.root=data data.val_fraction=0 validate=none")
    task, detections = resolved.plan.task, []
    scorer = task.scorer(resolved.index, np.tile(SCALE, (IMAGES, 1)))
    for record, prediction in enumerate(predictions):
        scorer.add(record, prediction, None)
        found = task.predictions.scaled(prediction, *1 / SCALE) | {
            "frames": np.tile([WIDTH, HEIGHT], (len(prediction["scores"]), 1))
        }
        entry = task.predictions.entry(found, (1, 2), 0) | {"image": ""}
        if "corners" in entry:  # an entry is rounded, which can tip an overlap over a threshold
            entry["corners"] = found["corners"].tolist()
        detections += task.predictions.documents([entry], (1, 2), lambda record=record: [record])["coco.json"]
    return scorer, document, detections


class PolygonEval(COCOeval):
    def computeIoU(self, image, category):
        labels = self._gts[image, category]
        found = sorted(self._dts[image, category], key=lambda detection: -detection["score"])
        overlaps = np.zeros((len(found), len(labels)))
        for row, column in np.ndindex(overlaps.shape):
            one = shapely.Polygon(np.reshape(found[row]["segmentation"], (4, 2)))
            other = shapely.Polygon(labels[column]["polygon"])
            overlaps[row, column] = (one & other).area / (one if labels[column]["iscrowd"] else one | other).area
        return overlaps if overlaps.size else []


def assert_equal_to_coco(scorer, prefix, document, detections, kind, sigmas=None, evaluator=COCOeval):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = copy.deepcopy(document)
        truth.createIndex()
        reference = evaluator(truth, truth.loadRes(detections), kind)
        if sigmas is not None:
            reference.params.kpt_oks_sigmas = sigmas
        reference.evaluate(), reference.accumulate(), reference.summarize()
    scores = scorer.result()
    assert 0.05 < reference.stats[0] < 0.9
    assert [scores[f"{prefix}_{name}"] for name in ("map", "map50", "map75")] == pytest.approx(reference.stats[:3])
    assert scorer.influence(f"{prefix}_map").shape == (IMAGES,)


@pytest.mark.parametrize("seed", range(3))
def test_mask_scores_equal_pycocotools(seed):
    scorer, *rest = scored("instance_masks", mask_pair, seed)
    assert_equal_to_coco(scorer, "mask", *rest, "segm")


@pytest.mark.parametrize(("seed", "count"), [(0, 17), (1, 17), (2, 5), (3, 20)])
def test_keypoint_scores_equal_pycocotools(seed, count):
    scorer, *rest = scored("keypoints", lambda *given: keypoint_pair(*given, count), seed)
    assert_equal_to_coco(scorer, "keypoint", *rest, "keypoints", None if count == 17 else np.full(count, 1 / count))


@pytest.mark.parametrize("seed", range(3))
def test_rotated_scores_equal_cocos_on_shapelys_overlaps(seed):
    scorer, *rest = scored("rotated_boxes", corner_pair, seed)
    assert_equal_to_coco(scorer, "rotated", *rest, "bbox", evaluator=PolygonEval)


def random_boxes(rng, count):
    """Whole numbers and few angles, so that many edges touch or coincide."""
    numbers = np.c_[rng.randint(1, 9, (count, 4)), rng.choice([0, 0, 45, 90, 17, 133], count)]
    return np.array([turned(*row) for row in numbers.tolist()], float)


def shapely_ious(boxes, others):
    one, other = shapely.polygons(boxes)[:, None], shapely.polygons(others)
    return shapely.area(shapely.intersection(one, other)) / shapely.area(shapely.union(one, other))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 1e-4)])
def test_rotated_iou_equals_shapelys(dtype, tolerance):
    rng = np.random.RandomState(0)
    boxes = random_boxes(rng, 60)
    dart = np.array([[[1.0, 1], [9, 4], [1, 8], [4, 4]]])
    others = np.concatenate([boxes, boxes[:20, ::-1], boxes[:20] + rng.uniform(-0.2, 0.2, (20, 4, 2)), dart])
    found = rotated_iou(tf.constant(boxes[:, None], dtype), tf.constant(others[None], dtype))
    np.testing.assert_allclose(found, shapely_ious(boxes, others), atol=tolerance)


@pytest.mark.parametrize("rows", [5, 200])
def test_rotated_suppression_is_greedy_on_the_polygons(rows):
    rng, expected = np.random.RandomState(1), []
    corners, scores, classes = random_boxes(rng, 80), rng.rand(80), rng.randint(2, size=80)
    ious = shapely_ious(corners, corners) * (classes[:, None] == classes)
    for row in np.argsort(-scores):
        if scores[row] > 0.1 and not (ious[row, expected] > 0.31).any():
            expected.append(row)
    columns = {"corners": corners, "scores": scores, "boxes": list(map(bounds, corners)), "classes": classes}
    candidates = {name: tf.constant(np.float32(values)) for name, values in columns.items()} | {"row": tf.range(80)}
    kept = PostProcessor(nms_iou=0.31)(candidates, [99.0, 99.0], rows, 0.1)
    assert kept["row"].numpy().tolist() == expected[:rows]


@pytest.mark.parametrize("seed", range(4))
def test_run_lengths_with_holes_and_islands_are_taught_as_they_are(seed):
    pixels = np.zeros((24, 24), bool)
    pixels[seed : seed + 20, 4:] = np.random.RandomState(seed).rand(5, 5).repeat(4, 0).repeat(4, 1) > 0.4
    outline = tf.constant(outlines.of_run_lengths(runs_of(pixels))[None])
    np.testing.assert_array_equal(outlines.rasterised(outline, tf.constant([[0.0, 0, 24, 24]]), 24)[0], pixels)
    mirrored = outline * [-1, 1, 1] + [24, 0, 0]
    np.testing.assert_array_equal(
        outlines.rasterised(mirrored, tf.constant([[0.0, 0, 24, 24]]), 24)[0], pixels[:, ::-1]
    )


def test_an_objects_polygons_are_a_union_whichever_way_they_run():
    one, other = np.reshape(rectangle(1, 1, 5, 5), (4, 2)), np.reshape(rectangle(3, 3, 5, 5), (4, 2))[::-1]
    outline = outlines.filled(np.r_[np.c_[one, [1] * 4], np.c_[other, [2] * 4]].astype(np.float32))
    assert (
        outlines.rasterised(tf.constant(outline[None]), tf.constant([[0.0, 0, 9, 9]]), 9).numpy().sum() == 25 + 25 - 9
    )


def test_a_long_outline_is_thinned_and_keeps_its_area():
    radii = np.hypot(*(np.indices((900, 900)) - 450))
    specks = np.random.RandomState(0).rand(900, 900) > 0.999
    outline = outlines.of_run_lengths(runs_of((radii < 400) & (radii > 200) | specks))
    area = abs(sum(map(outlines.signed_area, outlines.polygons_of(outline))))
    assert len(outline) <= outlines.MOST_POINTS and area == pytest.approx(np.pi * (400**2 - 200**2), 0.01)


def test_sampling_and_pasting_agree_with_tensorflows_resize():
    maps = np.random.RandomState(0).rand(2, 6, 6, 3).astype(np.float32)
    expected = tf.image.resize(maps, (24, 24)).numpy()
    xs, ys = grid_over(tf.constant([[[0.0, 0, 48, 12]]] * 2), 24)
    np.testing.assert_allclose(sampled(tf.constant(maps), xs, ys, tf.constant([48.0, 12]))[:, 0], expected, atol=1e-5)
    frame = coco.decode(pasted(maps[0, ..., 0], np.array([-4.0, 10, 20, 34]), (30, 40)))
    np.testing.assert_array_equal(frame, np.pad(expected[0, :20, 4:, 0] > 0.5, [(10, 0), (0, 20)]))
