"""`input.fit=letterbox`, from the batch to the prediction."""

import numpy as np
import pytest
from PIL import Image

from framework.core.lazy import tf
from tests.support import DETECTOR, UNET, building, data

LETTERBOX = "augment=none input.fit=letterbox input.size=[32,32]"


@pytest.mark.parametrize("size", [(40, 80), (80, 40)])
def test_the_picture_keeps_its_shape_and_its_box(size):
    pipeline = building.pipeline(f"{DETECTOR} {data.voc([[('a', 10, 5, 30, 35)]] * 4, size=size)} {LETTERBOX}")
    outputs = pipeline.trace(0)[0]
    read, boxed = outputs[0].example, outputs[1].example
    height, width = (round(side * 0.4) for side in size)
    np.testing.assert_allclose(boxed.image[:height, :width], tf.image.resize(read.image, (height, width)), atol=0.51)
    padding = np.concatenate([boxed.image[height:].ravel(), boxed.image[:, width:].ravel()])
    assert boxed.image.shape == (32, 32, 3) and np.ptp(padding) == 0
    np.testing.assert_allclose(boxed.boxes, read.boxes * 0.4, atol=1e-4)


@pytest.mark.slow
def test_a_predicted_mask_is_the_scored_one_without_its_padding(cli):
    for number in range(12):
        mask = np.zeros((16, 32), np.uint8)
        mask[number % 8 :, 2 * number :] = 255
        data.write(f"data/images/{number}.png", data.encoded(mask[..., None] // 2 + data.noise(16, 32) // 4))
        data.write(f"data/masks/{number}.png", data.encoded(mask))
    cli(f"train {UNET} data=paired_folders data.root=data {LETTERBOX} train.steps=40 hydra.run.dir=run")
    found = cli("predict run data/images --json").json
    agree = [np.equal(Image.open(one["mask"]), Image.open(one["image"].replace("images", "masks"))) for one in found]
    scores = [cli(f"evaluate run eval.split={split} --json").json for split in ("train", "val")]
    pooled = sum(one["pixel_accuracy"] * one["records"] for one in scores) / len(found)
    assert pooled == pytest.approx(np.mean(agree), abs=1e-3)
    assert np.mean(agree) > 0.9
