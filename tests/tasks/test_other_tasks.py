import numpy as np
import pytest
from PIL import Image

from framework.core.lazy import tf
from framework.engine.predict.predictor import Predictor
from framework.runs.checkpoints import Checkpoint
from framework.runs.run import Run
from framework.workflows.prediction.predict import open_inference
from tests.support import CLASSIFIER, DEMO, UNET, building, data, read

CUSTOM = "+recipe=classifier model=custom model.input_range=[-1,1] train.batch_size=8 model.fn=tests.support.code"


def test_a_classifier_learns_and_its_scores_are_those_of_its_predictions(cli):
    cli("train +recipe=classifier model.width=0.5 train.steps=120 train.batch_size=16 hydra.run.dir=run")
    metrics, index = cli("evaluate run eval.split=test --json").json, building.index("+recipe=classifier")
    found = cli(f"predict run {index.source.root}/test --json --no-draw").json
    assert metrics["accuracy"] == np.mean([f"/{entry['class']}/" in entry["image"] for entry in found]) > 0.9
    assert np.sum(metrics["confusion_matrix"]) == metrics["records"] == 24 and set(metrics["per_class"]) == set(
        index.classes.names
    )


def test_a_unet_learns_a_change_from_two_inputs(cli):
    cli("train +recipe=unet model.channels=8 model.depth=2 train.steps=120 hydra.run.dir=run")
    root = building.index("+recipe=unet").source.root
    found = cli(f"predict run {root}/test --json").json
    said = np.array([Image.open(entry["mask"]) for entry in found]) == 255
    truth = np.array([Image.open(entry["image"].replace("before", "mask")) for entry in found]) == 255
    expected = np.mean([(a & b).sum() / (a | b).sum() for a, b in ((said, truth), (~said, ~truth))])
    assert (
        cli("evaluate run eval.split=test --json").json["iou"] == pytest.approx(expected, abs=1e-3) and expected > 0.75
    )


def test_psnr_is_tensorflows(cli):
    x = data.floats(10, 12, 12, 1)
    cli(f"train {UNET} {data.hdf5('a.h5', {'x': x, 'y': x[:, 2:-2, 2:-2] ** 2})} hydra.run.dir=run")
    predictor = Predictor(open_inference(Run.open("run")))
    expected = tf.image.psnr(
        np.stack([predictor(image)["target"] for image in x])[:, 2:-2, 2:-2], x[:, 2:-2, 2:-2] ** 2, 1
    )
    parts = [cli(f"evaluate run eval.split={split} --json").json for split in ("train", "val")]
    assert sum(part["psnr"] * part["records"] for part in parts) / 10 == pytest.approx(np.mean(expected), abs=1e-3)


@pytest.mark.parametrize("backbone", ["mobilenet_v1", "resnet18"])
def test_the_other_classifiers_take_steps(backbone):
    train_step, batch = building.step_and_batches(
        f"{CLASSIFIER} {DEMO} model.backbone={backbone} input.size=[32,32] model.dropout=0"
    )
    first, *_, last = (train_step.step(batch, 1e-3).loss for _ in range(5))
    assert last < first


def test_evaluation_is_right_although_batch_norm_lags(cli):
    overrides = (
        f"{CUSTOM}.plain_model task.loss=tests.support.code.squared_loss {data.folders()} augment=none train.steps=20"
    )
    cli(f"train {overrides} hydra.run.dir=run")
    assert "loss_squared_loss" in read("run/steps.jsonl")[0]
    (train_step, batch), run = building.step_and_batches(overrides), Run.open("run")
    arrays = run.best().arrays
    outputs = train_step.network.model.get_layer("first").convolution_op(batch["image"], arrays["model/first/kernel"])
    variance = "model/batch_normalization/moving_variance"
    np.testing.assert_allclose(arrays[variance], np.var(outputs, (0, 1, 2)), rtol=0.15)
    assert Checkpoint.load(next(run.checkpoints.folder.glob("step*"))).arrays[variance].min() > 0.95


def test_misfits_say_so(cli):
    assert "+recipe=classifier" in cli(f"train +recipe=ssd_mobilenet {data.folders()}", 2).err
    assert "takes logits" in cli(f"train {CUSTOM}.softmax_model {data.folders()}", 2).err
