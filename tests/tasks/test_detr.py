"""DETR, on a tiny checkpoint of random weights. benchmarks/detr.py holds the real one against transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from framework import api
from framework.core.example import Example
from framework.core.lazy import tf
from framework.models import Detr
from framework.models.detectors.detr.checkpoints import classes_in
from framework.models.detectors.detr.hungarian import assign
from framework.models.detectors.detr.layers import PictureExtent, Positions
from framework.testing import assert_task_contract
from framework.workflows.prediction.predict import open_inference
from tests.support import assert_same_run, building, data, read

NAMES = {0: "N/A", 1: "cat", 2: "traffic light", 3: "dog"}
RECIPE = "+recipe=detr model.weights=tiny augment=none input.size=[64,64] train.batch_size=2 train.steps=4"
FRAMES = [[("Traffic_Light", 5, 5, 30, 30), ("mole", 40, 10, 70, 35)], [("cat", 20, 9, 60, 39)], []] * 2


def write_checkpoint(folder="tiny", **changes):
    """As transformers saves one, with 8 channels everywhere."""
    layers = {
        "model.input_projection": (8, 8, 1, 1),
        "class_labels_classifier": (5, 8),
        "model.decoder.layernorm": (8,),
    }
    layers |= {f"bbox_predictor.layers.{number}": (outputs, 8) for number, outputs in enumerate((8, 8, 4))}
    for layer in ("model.encoder.layers.0", "model.decoder.layers.0", "model.decoder.layers.1"):
        layers |= {f"{layer}.fc1": (16, 8), f"{layer}.fc2": (8, 16), f"{layer}.final_layer_norm": (8,)}
        for attention in ("self_attn", "encoder_attn") if "decoder" in layer else ("self_attn",):
            layers |= {f"{layer}.{attention}.{role}_proj": (8, 8) for role in ("q", "k", "v", "out")}
            layers[f"{layer}.{attention}_layer_norm"] = (8,)
    shapes = {"model.query_position_embeddings.weight": (6, 8)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    units = [("conv1", "bn1", 3, 7), ("layer2.0.downsample.0", "layer2.0.downsample.1", 8, 1)]
    units += [(f"layer{stage}.0.conv{n}", f"layer{stage}.0.bn{n}", 8, 3) for stage in (1, 2) for n in (1, 2)]
    for conv, norm, inputs, side in units:
        shapes[f"model.backbone.conv_encoder.model.{conv}.weight"] = (8, inputs, side, side)
        for role in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"model.backbone.conv_encoder.model.{norm}.{role}"] = (8,)
    rng = np.random.RandomState(0)
    tensors = {name: np.float32(rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)) for name, shape in shapes.items()}
    tensors |= {name: 1 + values**2 for name, values in tensors.items() if name.endswith("running_var")}
    backbone = {"layer_type": "basic", "depths": [1, 1], "hidden_sizes": [8, 8], "embedding_size": 8}
    config = {"model_type": "detr", "id2label": NAMES, "backbone_config": backbone, "num_queries": 6, "d_model": 8}
    for stack, depth in (("encoder", 1), ("decoder", 2)):
        config |= {f"{stack}_layers": depth, f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 16}
    data.write(f"{folder}/config.json", json.dumps(config | changes))
    data.write(f"{folder}/preprocessor_config.json", json.dumps({"size": {"shortest_edge": 48, "longest_edge": 80}}))
    save_file(tensors, f"{folder}/model.safetensors")
    return tensors


@pytest.mark.parametrize("compiled", [False, True])
def test_the_assignment_costs_as_little_as_scipys_and_ends_on_nan(compiled):
    rng, solve = np.random.RandomState(0), tf.function(assign, autograph=False, jit_compile=compiled)
    shape, counts = (40, 9, 12), rng.randint(10, size=40)
    broken = rng.choice([np.nan, np.inf, -np.inf, 1, 2], shape)
    for costs in (rng.normal(0, 3, shape), rng.randint(3, size=shape), np.full(shape, np.nan), broken):
        found = solve(np.float32(costs), counts).numpy()
        for matrix, count, rows in zip(np.nan_to_num(costs, posinf=0, neginf=0), counts, found, strict=True):
            assert sorted(rows[rows >= 0]) == list(range(count))
            least = matrix[linear_sum_assignment(matrix[:count])].sum()
            assert matrix[rows[rows >= 0], np.flatnonzero(rows >= 0)].sum() == pytest.approx(least, abs=1e-4)


def losses_of(boxes, classes, logits, predicted):
    model, image = Detr(queries=3, decoder_layers=1), tf.zeros([100, 100, 3])
    labels = {"boxes": tf.constant(boxes, tf.float32, (len(boxes), 4)), "classes": tf.constant(classes, tf.int32)}
    targets = model.targets(Example(images={"image": image}, labels=labels, range=(0, 1)), None)
    outputs = {"logits": np.float32([[logits]]), "boxes": np.float32([[predicted]])}
    terms = model.losses(outputs, {name: values[None] for name, values in targets.items()}, image[None], None)
    return {name: float(values[0]) for name, values in terms.items()}


def test_the_losses_are_the_papers_and_spare_a_query_in_a_region_to_ignore():
    logits = [[1, 0, 2], [0, 3, 1], [2, 1, 0]]
    predicted = [[0.8, 0.8, 0.1, 0.1], [0.2, 0.2, 0.2, 0.4], [0.5, 0.1, 0.1, 0.1]]
    entropy, box, region = -log_softmax(logits, 1), [10, 10, 30, 30], [60, 60, 100, 100]
    expected = {"class": (entropy[1, 1] + 0.1 * (entropy[0, 0] + entropy[2, 0])) / 1.2, "box": 5 * 0.2, "giou": 2 * 0.5}
    assert losses_of([box], [0], logits, predicted) == pytest.approx(expected, abs=1e-5)
    spared = (entropy[1, 1] + 0.1 * entropy[2, 0]) / 1.1
    assert losses_of([region, box], [-1, 0], logits, predicted) == pytest.approx(expected | {"class": spared}, abs=1e-5)
    empty = {"class": entropy[:, 0].mean(), "box": 0, "giou": 0}
    assert losses_of([], [], logits, predicted) == pytest.approx(empty, abs=1e-5)
    assert np.isfinite(list(losses_of([box] * 5, [0] * 5, logits, predicted).values())).all()
    assert np.isnan(sum(losses_of([box], [0], logits, np.full((3, 4), np.nan)).values()))


def test_only_flat_grey_at_the_bottom_and_right_is_padding():
    images = np.float32(np.random.RandomState(0).uniform(-1, 1, (5, 40, 80, 3)))
    images[0, 30:], images[1, :, 20:], images[2, 30:], images[3] = 0, (0.2, 0.1, 0.2), -1, 0
    np.testing.assert_allclose(PictureExtent((-1, 1))(images), [[1, 0.75], [0.25, 1], [1, 1], [1, 1], [1, 1]])


def test_padding_changes_no_cells_position():
    alone, _ = Positions()([tf.zeros([1, 3, 4, 8]), tf.ones([1, 2])])
    padded, is_picture = Positions()([tf.zeros([1, 5, 4, 8]), tf.constant([[1, 70 / 160]])])
    assert is_picture.numpy().tolist() == [[1] * 12 + [0] * 8]
    np.testing.assert_allclose(padded[:, :12], alone, atol=1e-6)


def test_cocos_classes_that_nobody_labelled_are_not_known():
    class Coco:
        config = {"id2label": {str(row): str(row) for row in range(91)} | {"0": "N/A", "1": "person"}}  # noqa: RUF012
        config["id2label"] |= {"26": "hat", "90": "toothbrush"}

    assert len(classes_in(Coco)) == 80 and "hat" not in classes_in(Coco).values()


@pytest.mark.parametrize(
    "overrides, changes, message",
    [
        ("model.queries=1", {}, "model.queries=1 is too few for 2 training images"),
        ("input.fit=crop", {}, "Set input.fit=letterbox"),
        ("model.heads=3", {}, "a multiple of heads=3"),
        ("", {"dilation": True}, "dilation=True"),
    ],
)
def test_what_it_cannot_learn_is_refused(cli, overrides, changes, message):
    write_checkpoint(**changes)
    assert message in cli(f"train {RECIPE} {data.voc(FRAMES)} {overrides}", 2).err


def test_mixing_more_objects_than_queries_is_said(capsys):
    write_checkpoint()
    mosaic = "+augment.mosaic={_target_:framework.transforms.Mosaic}"
    building.resolved(f"{RECIPE} {data.voc(FRAMES)} {mosaic}").refuse_if_unusable(training=True)
    assert "up to 8 objects into one image, and only 6" in capsys.readouterr().err


@pytest.mark.slow
def test_targets_losses_and_predictions_agree():
    write_checkpoint()
    config = api.compose(*RECIPE.split(), *data.voc(FRAMES, size=(40, 80)).split(), "model.criterion.auxiliary=false")
    assert_task_contract(config, reaches=0.9)


@pytest.mark.slow
def test_it_keeps_known_classes_resumes_exactly_replays_and_exports(cli):
    theirs = write_checkpoint()["class_labels_classifier.weight"]
    overrides = f"{RECIPE} {data.voc(FRAMES, size=(40, 80))} data.classes=[Traffic_Light,cat,mole] model.queries=8"
    assert "knew 2 of 3 classes; new: mole" in cli(f"train {overrides} hydra.run.dir=whole").err
    first, last = (np.load(f"whole/checkpoints/{name}.npz") for name in ("origin", "best"))
    head = np.stack([theirs[4], theirs[2], theirs[1], theirs[1:4].mean(0)], 1)
    np.testing.assert_allclose(first["model/predict_classes/kernel"], head, atol=1e-6)
    moved = {name for name in last.files if name != "notes" and not np.array_equal(first[name], last[name])}
    assert {"model/layer2_0_conv1/kernel", "model/queries/embeddings", "model/encoder0_self_key/kernel"} <= moved
    assert not [name for name in moved if "_bn/" in name]

    building.stopped(overrides, step=2)
    cli("resume run")
    assert_same_run("run", "whole")
    assert cli("replay run --step 4 --json").json["matches_snapshot"]
    assert max(cli("export run --format onnx --out model.onnx --json").json["difference"].values()) < 1e-3


@pytest.mark.slow
def test_a_checkpoint_predicts_without_a_run_at_its_own_size(cli):
    write_checkpoint()
    data.picture("photos/wide.png", 30, 300), data.picture("photos/tall.png", 400, 300)
    tall, wide = cli("predict tiny photos --min-score 0 --format coco --out out --json").json
    assert len(tall["boxes"]) == 6 and set(tall["classes"] + wide["classes"]) <= {"cat", "traffic light", "dog"}
    assert (np.array(wide["boxes"]) <= [300, 30, 300, 30]).all() and Path("out/drawn/wide.png").exists()
    assert all(NAMES[one["category_id"]] in tall["classes"] + wide["classes"] for one in read("out/coco.json"))
    assert {"cat", "traffic light", "dog"} == set(
        building.index("+recipe=ssd_mobilenet data=auto data.root=out").classes.names
    )
    inference = open_inference(api.open_run("tiny"))
    shown = [inference.framed([tf.zeros([*size, 3])]).shown.numpy().tolist() for size in ((40, 30), (30, 300))]
    assert shown == [[48, 64], [80, 8]] and inference.tiling is None


def test_a_backbone_alone_cannot_predict(cli):
    write_checkpoint(model_type="resnet")
    data.picture("a.png")
    assert "set model.weights=tiny" in cli("predict tiny a.png", 2).err
