"""Keras's layers and Albumentations as stages."""

import numpy as np
import pytest

from framework.core.errors import ConfigError
from framework.core.lazy import import_quietly, tf
from framework.pipeline.batch import Batch
from framework.testing import assert_stage_contract
from framework.transforms import Albumentations, Example, KerasLayer
from tests.support import DEMO, DETECTOR, UNET, building

BYTE = (0.0, 255.0)
slow = pytest.mark.slow


def keras_stage(name, **arguments):
    return KerasLayer(fn=name if "." in name else f"keras.layers.{name}", arguments=arguments, input_range=BYTE)


def albumentation(name, bounds=BYTE, **arguments):
    return Albumentations(fn=name if "." in name else f"albumentations.{name}", arguments=arguments, input_range=bounds)


def scene(bounds=BYTE):
    """One white object on black, with its box and its mask."""
    mask = np.zeros((48, 64, 1), np.int32)
    mask[14:28, 18:38] = 1
    image = np.where(mask, bounds[1], bounds[0]).repeat(3, -1).astype(np.float32)
    labels = {"boxes": tf.constant([[18.0, 14, 38, 28]]), "classes": tf.constant([1]), "mask": tf.constant(mask)}
    return Example(images={"image": tf.constant(image)}, range=bounds, class_names=("a", "b"), **labels)


def outputs(stage, example, count):
    run = tf.function(lambda key: stage.apply(example, stage.draw(key)).tensors(), autograph=False)
    return [example.with_tensors(run(tf.constant([7, n], tf.int64))).to_numpy() for n in range(count)]


def assert_labels_are_on_the_object(stage, slack=1.5):
    results = outputs(stage, scene(), 8)
    for result in results:
        bright = result.image.min(-1) > 150
        assert (bright != (result.mask[..., 0] == 1)).sum() <= 0.15 * bright.sum()
        rows, columns = np.nonzero(bright)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(result.boxes, [seen], atol=slack)
    assert len({result.image.tobytes() for result in results}) > 1


@pytest.mark.parametrize(
    ("name", "arguments", "slack"),
    [
        ("RandomRotation", {"factor": 0.2}, 1.5),
        ("RandomCrop", {"height": 36, "width": 50}, 1e-3),
        pytest.param("RandomFlip", {}, 1e-3, marks=slow),
        pytest.param("RandomZoom", {"height_factor": 0.3}, 1.5, marks=slow),
        pytest.param("RandomShear", {"x_factor": 0.2, "y_factor": 0.2}, 1.5, marks=slow),
        pytest.param("RandomPerspective", {"scale": 0.4}, 2, marks=slow),
        pytest.param("RandomElasticTransform", {"scale": 0.3}, 3, marks=slow),
        pytest.param("tests.support.stages.keras_chain", {}, 1.5, marks=slow),
    ],
)
def test_boxes_and_masks_follow_a_keras_layer(name, arguments, slack):
    assert_labels_are_on_the_object(keras_stage(name, **arguments), slack)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Affine", {"rotate": [-40, 40], "scale": [0.8, 1.2]}), ("BBoxSafeRandomCrop", {}), ("D4", {})],
)
def test_boxes_and_masks_follow_albumentations(name, arguments):
    assert_labels_are_on_the_object(albumentation(name, p=1, **arguments))


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras_stage("RandomTranslation", height_factor=0.4, width_factor=0.4),
        lambda: albumentation("RandomResizedCrop", size=[40, 40], scale=[0.5, 1]),
        lambda: albumentation("GaussNoise", (-1.0, 1.0), p=1),
        pytest.param(lambda: keras_stage("RandomColorJitter", brightness_factor=0.2, hue_factor=0.2), marks=slow),
        pytest.param(lambda: keras_stage("RandomErasing"), marks=slow),
    ],
)
def test_they_keep_the_stage_contract(make):
    assert_stage_contract(make(), examples=10)


def test_a_keras_layer_is_told_the_declared_range():
    stage = KerasLayer(fn="keras.layers.RandomInvert", input_range=(0.0, 1.0))
    np.testing.assert_allclose(outputs(stage, scene((0.0, 1.0)), 1)[0].image, 1 - scene((0.0, 1.0)).image)


@pytest.mark.parametrize("bounds", [BYTE, (-1.0, 1.0)])
def test_albumentations_gives_its_own_pixels_at_any_range(bounds):
    library, settings = (
        import_quietly("albumentations"),
        {"brightness_limit": [-0.3, -0.3], "contrast_limit": 0, "p": 1},
    )
    expected = library.RandomBrightnessContrast(**settings)(image=np.uint8(scene().image))["image"]
    found = outputs(albumentation("RandomBrightnessContrast", bounds, **settings), scene(bounds), 1)[0].image
    np.testing.assert_allclose((found - bounds[0]) / (bounds[1] - bounds[0]) * 255, expected, atol=1)


def test_the_parts_of_a_compose_draw_independently():
    results = outputs(albumentation("tests.support.stages.two_flips"), scene(), 24)
    assert len({result.boxes.round().tobytes() for result in results}) == 4


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("keras.layers.RandomRotation,factor:0.1", "must state input_range"),
        ("keras.layers.RandomRotation,facter:0.1,input_range:[0,255]", "Did you mean factor"),
        ("keras.layers.RandomBrightness,factor:0.1,input_range:[0,1]", r"expects pixels in \[0, 1\]"),
        ("keras.layers.MixUp,input_range:[0,255]", "Use framework.transforms.Mixup"),
        ("keras.utils.set_random_seed,seed:1,input_range:[0,255]", "not one of Keras's image layers"),
        ("albumentations.Blur,blur_limt:3,input_range:[0,255]", "blur_limt"),
        ("albumentations.RandomCrop,input_range:[0,255]", "height"),
    ],
)
def test_a_wrong_setting_is_refused_by_the_plan(entry, said):
    with pytest.raises(ConfigError, match=said):
        building.plan(f"{DETECTOR} +augment.theirs={{_target_:{entry}}}")


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("keras.layers.RandomBrightness,factor:0.1,value_range:[0,1]", "has value_range"),
        ("keras.layers.AugMix", "no box or mask can follow"),
        ("albumentations.Normalize", "Leave scaling to"),
    ],
)
@slow
def test_what_cannot_work_is_refused_before_training(cli, entry, said):
    assert said in cli(f"check {UNET} {DEMO} +augment.theirs={{_target_:{entry},input_range:[0,255]}}", 2).err


@slow
def test_batches_through_both_are_the_same_from_any_first_step():
    overrides = (
        f"{DETECTOR} {DEMO} augment=none "
        "+augment.turn={_target_:keras.layers.RandomRotation,factor:0.02,input_range:[0,255],probability:0.7} "
        "+augment.cut={_target_:keras.layers.RandomCrop,height:100,width:180,input_range:[0,255]} "
        "+augment.warp={_target_:albumentations.Perspective,input_range:[0,255]} "
        "+augment.noise={_target_:albumentations.GaussNoise,input_range:[0,255]}"
    )
    pipeline = building.pipeline(overrides)
    pipeline.refuse_stateful_stages()
    whole, resumed = ([*map(Batch, pipeline.batches(first).take(4 - first))] for first in (1, 3))
    assert whole[2].digest == resumed[0].digest and len({batch.digest for batch in whole}) == 3
    assert all(batch.is_valid.all() and batch.class_counts.any() for batch in whole)
