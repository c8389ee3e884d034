import contextlib
import io

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from framework.core.lazy import tf
from framework.models import Problem, Ssd
from framework.models.detectors.anchors import anchor_boxes, fit_strides
from framework.models.detectors.multibox import coding, losses
from framework.models.detectors.multibox.criterion import AnchorCriterion
from framework.models.detectors.multibox.matching import match_rows
from framework.models.detectors.postprocessing import PostProcessor
from framework.tasks.detection.scoring import ImageResult, bosch_scores, coco_scores
from framework.tasks.detection.task import Detection
from tests.support import DEMO, DETECTOR, building, data, read

NAMES = ("a", "b", "c")


def random_boxes(rng, count, longest=120):
    corners = rng.uniform(0, 200, (count, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(4, longest, (count, 2))]))


def random_frames(seed, crowds=0.0, longest=120):
    rng, frames = np.random.RandomState(seed), []
    for count in rng.randint(0, 6, 30):
        truth, classes = random_boxes(rng, count, longest), rng.randint(3, size=count)
        near = np.tile(truth, (2, 1)) + rng.uniform(-1.9, 1.9, (2 * count, 4)) + rng.normal(0, 3, (2 * count, 1))
        boxes, said = (
            np.vstack([near, random_boxes(rng, 3)]),
            np.concatenate([classes, classes, rng.randint(3, size=3)]),
        )
        frames.append(ImageResult(truth, classes, rng.rand(count) < crowds, boxes, said, rng.rand(len(boxes))))
    return frames


def xywh(box):
    return [float(value) for value in (*box[:2], *(box[2:] - box[:2]))]


@pytest.mark.parametrize("seed", range(3))
def test_map_agrees_with_pycocotools(seed):
    frames, truth = random_frames(seed, crowds=0.1), COCO()
    annotations = [
        {
            "image_id": image,
            "category_id": int(label),
            "bbox": xywh(box),
            "area": np.prod(xywh(box)[2:]),
            "iscrowd": int(crowd),
        }
        for image, frame in enumerate(frames)
        for box, label, crowd in zip(frame.truth, frame.truth_classes, frame.crowds, strict=True)
    ]
    truth.dataset = {"info": {}, "images": [{"id": n} for n in range(30)], "categories": [{"id": n} for n in range(3)]}
    truth.dataset["annotations"] = [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)]
    results = [
        {"image_id": image, "category_id": int(label), "bbox": xywh(box), "score": score}
        for image, frame in enumerate(frames)
        for box, label, score in zip(frame.boxes, frame.classes, frame.scores, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        reference = COCOeval(truth, truth.loadRes(results), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = coco_scores(frames, NAMES)
    assert [ours["map"], ours["map50"], ours["map75"], ours["per_size"]["small"]] == pytest.approx(
        reference.stats[:4], abs=1e-6
    )


def voc_ap(frames, classes):
    """The PASCAL development kit's way: one ranked list, and the area under the precision envelope."""
    ranked = sorted(
        (
            (score, number, box, label)
            for number, frame in enumerate(frames)
            for box, label, score in zip(frame.boxes, frame.classes, frame.scores, strict=True)
            if label in classes
        ),
        key=lambda found: -found[0],
    )
    total, taken, points = sum(np.isin(frame.truth_classes, classes).sum() for frame in frames), set(), []
    for rank, (_, number, box, label) in enumerate(ranked, 1):
        frame = frames[number]
        overlaps = coco_mask.iou([xywh(box)], list(map(xywh, frame.truth)), [0] * len(frame.truth))[0] * (
            frame.truth_classes == label
        )
        if overlaps.max() >= 0.5:
            taken.add((number, overlaps.argmax()))
        points.append((len(taken) / total, len(taken) / rank))
    levels = sorted({0, *(recall for recall, _ in points)})
    return sum(
        step * max(precision for recall, precision in points if recall >= level)
        for step, level in zip(np.diff(levels), levels[1:], strict=True)
    )


def test_boschs_metric_agrees_with_an_independent_computation():
    frames = random_frames(5)
    lit, ours = [frame for frame in frames if len(frame.truth)], bosch_scores(frames, NAMES)
    assert len(lit) < len(frames)
    assert ours["bosch_map"] == pytest.approx(np.mean([voc_ap(lit, [number]) for number in range(3)]))
    assert ours["bosch_weighted_map"] == pytest.approx(voc_ap(lit, [0, 1, 2]))


def test_no_ground_truth_is_said():
    scores = coco_scores(random_frames(0, longest=20), (*NAMES, "unseen"))
    assert scores["per_size"]["large"] == scores["per_class"]["unseen"]["note"] == "no ground truth"
    assert scores["map50"] > 0


def test_the_best_threshold_is_the_one_with_the_best_f1():
    truth = np.float32([[0, 0, 9, 9], [20, 20, 29, 29]])
    frame = ImageResult(
        truth,
        np.zeros(2, int),
        np.zeros(2, bool),
        np.vstack([truth, truth + 50]),
        np.zeros(4, int),
        np.array([0.9, 0.6, 0.5, 0.1]),
    )
    assert coco_scores([frame], ("a",))["per_class"]["a"]["threshold"] == pytest.approx(0.55)


@pytest.mark.parametrize("small, strides", [(0, [16, 32]), (7, [8, 16, 32]), (30, [4, 8, 16, 32])])
def test_a_few_small_boxes_earn_stride_8_and_many_stride_4(small, strides):
    sides = np.array([10] * small + [40] * (90 - small) + [110] * 10)
    assert fit_strides(np.stack([sides, sides], 1)) == strides


@pytest.mark.parametrize(
    "backbone, side, coarsest", [("mobilenet_v1", 150, 32), ("resnet18", 150, 16), ("resnet18", 200, 32)]
)
def test_a_backbone_that_sees_far_spares_its_last_stage_until_objects_are_large(backbone, side, coarsest):
    problem = Problem(kind="detection", size=(288, 288), channels=3, class_names=("a",))
    shapes = np.repeat([[20, 20], [side, side]], 10, 0)
    assert Ssd(backbone=backbone).resolve(problem, 20, shapes).strides[-1] == coarsest


def test_box_coding_is_reversible():
    rng = np.random.RandomState(0)
    boxes, anchors = random_boxes(rng, 100).T, random_boxes(rng, 100).T
    np.testing.assert_allclose(
        coding.decode(coding.encode(boxes, anchors, (10, 5)), anchors, (10, 5)), boxes, atol=1e-2
    )


@pytest.mark.parametrize("thresholds", [None, (0.5, 0.5)])
def test_a_tiny_box_is_matched_and_a_crowd_is_neither_taught_nor_background(thresholds):
    anchors = anchor_boxes([(8, 16, 16)], 64, 64)
    classes, boxes, _ = match_rows(
        tf.constant([[10.0, 10, 13, 16], [32, 32, 64, 64]]), tf.constant([2, -1]), anchors, 7, thresholds
    )
    assert (classes.numpy() == 2).sum() >= (1 if thresholds else 3) and classes[-10] == -2 and classes[7] == -1
    assert np.unique(boxes[classes == 2], axis=0).tolist() == [[10, 10, 13, 16]]


def test_iou_agrees_with_pycocotools_and_giou_falls_with_distance():
    rng = np.random.RandomState(0)
    boxes, others = random_boxes(rng, 50), random_boxes(rng, 50)
    expected = coco_mask.iou(list(map(xywh, boxes)), list(map(xywh, others)), [0] * 50).diagonal()
    np.testing.assert_allclose(losses.iou_and_giou(boxes.T, others.T)[0], expected, atol=1e-5)
    assert float(losses.iou_and_giou(np.float32([0, 0, 1, 1]), np.float32([3, 0, 4, 1]))[1]) == pytest.approx(
        -0.5, abs=1e-5
    )


def test_focal_loss_agrees_with_keras():
    rng = np.random.RandomState(0)
    truth, logits = np.float32(rng.rand(20, 3) > 0.7), np.float32(rng.normal(0, 2, (20, 3)))
    expected = tf.keras.losses.binary_focal_crossentropy(truth, logits, True, 0.25, 1.5, from_logits=True) * 3
    np.testing.assert_allclose(losses.focal(truth.T, logits.T, 0.25, 1.5), expected, rtol=1e-3)


@pytest.mark.parametrize("count", [1, 3])
def test_the_softmax_term_is_kerass_cross_entropy_on_objects_alone(count):
    rng, image = np.random.RandomState(0), tf.zeros([2, 32, 32, 3])
    outputs, classes = np.float32(rng.normal(0, 2, (2, 16, 4 + count))), rng.randint(-2, count, (2, 16))
    targets = {"classes": classes, "boxes": random_boxes(rng, 32).reshape(2, 16, 4)}
    models = [Ssd(anchors=((8, 10, 10),), criterion=AnchorCriterion(softmax_weight=weight)) for weight in (0, 0.5)]
    plain, added = (model.losses(outputs, targets, image, Detection())["class"] for model in models)
    each = tf.keras.losses.sparse_categorical_crossentropy(classes.clip(0), outputs[..., 4:], from_logits=True)
    np.testing.assert_allclose(added - plain, 0.5 * np.sum(each * (classes >= 0), 1), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_voting_averages_a_box_with_those_of_its_class_that_it_suppresses(seed, monkeypatch):
    rng = np.random.RandomState(seed)
    boxes = np.float32(np.tile(random_boxes(rng, 4) + np.array([9, 9, 39, 39]), (10, 1)) + rng.uniform(-9, 9, (40, 4)))
    scores, classes = np.float32(rng.uniform(0.1, 1, 40)), rng.randint(2, size=40)
    monkeypatch.setattr(Detection, "_candidates", lambda *_: (boxes, scores, classes))
    tasks = [Detection(model=Ssd(postprocessor=PostProcessor(box_voting=flag))) for flag in (False, True)]
    plain, voted = (task.predict(None, tf.zeros([400, 400, 3])) for task in tasks)
    assert all(np.array_equal(plain[name], voted[name]) for name in ("scores", "classes"))
    kept = np.asarray(plain["scores"]) > 0
    overlaps = coco_mask.iou(list(map(xywh, plain["boxes"].numpy()[kept])), list(map(xywh, boxes)), [0] * 40)
    weights = (overlaps - 0.5).clip(0) * scores * (plain["classes"].numpy()[kept, None] == classes)
    np.testing.assert_allclose(voted["boxes"][kept], weights @ boxes / weights.sum(1, keepdims=True), atol=0.01)
    assert np.abs(voted["boxes"] - plain["boxes"]).max() > 1 and not voted["boxes"].numpy()[~kept].any()


def test_voting_holds_no_matrix_product_for_tf32_to_round():
    boxes = tf.constant(random_boxes(np.random.RandomState(0), 30))
    candidates = {"boxes": boxes, "scores": tf.ones(30), "classes": tf.zeros(30, tf.int32), "encoded": boxes}
    voting = tf.function(lambda: PostProcessor(box_voting=True)(candidates, [400.0, 400.0], 10, 0.1), autograph=False)
    kinds = {op.type for op in voting.get_concrete_function().graph.get_operations()}
    assert "Sum" in kinds and not [kind for kind in kinds if "MatMul" in kind or "Einsum" in kind]


@pytest.mark.parametrize("nms_iou, scores", [(0.5, [0.9, 0.7, 0]), (None, [0.9, 0.8, 0.7])])
def test_overlaps_are_suppressed_unless_the_detector_says_not_to(nms_iou, scores, monkeypatch):
    candidates = np.float32([[0, 0, 9, 9]] * 4), np.float32([0.8, 0.9, 0.7, 0.001]), [0, 0, 1, 2]
    monkeypatch.setattr(Detection, "_candidates", lambda *_: candidates)
    task = Detection(model=Ssd(postprocessor=PostProcessor(nms_iou=nms_iou)), max_detections=4)
    np.testing.assert_allclose(task.predict(None, tf.zeros([20, 20, 3]))["scores"], [*scores, 0])


@pytest.mark.parametrize("loss", ["quality_focal", "hard_negative"])
def test_no_boxes_still_teach_and_500_are_not_capped(loss):
    crowded = [("cat", x, y, x + 8, y + 8) for x in range(0, 250, 10) for y in range(0, 200, 10)]
    overrides = data.voc([[], crowded], size=(256, 256))
    overrides += f" augment=none input.size=[256,256] train.batch_size=1 model.criterion.class_loss={loss}"
    train_step, *two = building.step_and_batches(f"{DETECTOR} {overrides}", 2)
    batches = {batch.records[0]: batch for batch in two}
    empty = train_step.step(batches[0], 1e-3)
    assert empty.is_valid and empty.terms["class"] > 0 and empty.terms["box"] == 0 and empty.gradient_norm > 0
    targets = batches[1].tensors["targets"]
    assert batches[1].class_counts.sum() == len(np.unique(targets["boxes"][targets["classes"] >= 0], axis=0)) == 500


@pytest.mark.slow
def test_a_detector_learns_from_crops_and_predicts_in_the_files_pixels(cli):
    cli(
        "train +recipe=ssd_mobilenet_small data.count=60 input.fit=crop input.size=[48,48] "
        "input.scale=0.75 train.steps=250 hydra.run.dir=run"
    )
    metrics = read("run/metrics.json")
    assert metrics["map50"] > 0.35 and metrics["bosch_weighted_map"] > 0.35  # seeds give 0.46 to 0.79
    index = building.index("data.count=60")
    record = max(index.indices("val"), key=lambda record: len(index.boxes_of(record)))
    (found,) = cli(f"predict run {index.catalog.record(record).files[0]} --json").json
    truth = index.boxes[index.boxes_of(record)]
    assert coco_mask.iou([xywh(np.array(found["boxes"][0]))], list(map(xywh, truth)), [0] * len(truth)).max() > 0.5


@pytest.mark.parametrize("model", ["+recipe=ssd_classic", "+recipe=ssd_mobilenet model.backbone=mobilenet_v2"])
def test_the_other_detectors_take_steps(model):
    train_step, batch = building.step_and_batches(f"{model} {DEMO} model.width=0.25 train.batch_size=2")
    first, *_, last = (train_step.step(batch, 1e-3).terms["box"] for _ in range(15))
    assert last < first


@pytest.mark.parametrize(
    "overrides, separable",
    [("model.channels=32", False), ("model.channels=48", True), ("model.channels=48 model.separable=false", False)],
)
def test_wide_heads_are_separable_unless_told_otherwise(overrides, separable):
    train_step = building.train_step(f"{DETECTOR} {DEMO} {overrides}")
    assert (
        ("head4_0_dw" in [layer.name for layer in train_step.network.layers])
        == separable
        == train_step.plan.model.separable
    )
