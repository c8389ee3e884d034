"""A batch is a pure function of config, data, seed and step."""

from pathlib import Path

import numpy as np
import pytest

from framework import api
from framework.pipeline.batch import Batch
from framework.pipeline.sampler import Sampler
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, building, data

STRONG = f"{DETECTOR} {DEMO} augment=strong"


def digests(pipeline, first=1, count=6):
    return [Batch(batch).digest for batch in pipeline.batches(first).take(count)]


def test_any_step_can_be_made_alone_and_shares_make_up_the_whole():
    pipeline = building.pipeline(STRONG)
    assert digests(building.pipeline(STRONG), 5, 2) == digests(pipeline)[4:] and len(set(digests(pipeline))) == 6
    shares = [next(iter(pipeline.batches(3, share=(part, 2))))["image"] for part in range(2)]
    assert np.array_equal(np.concatenate(shares), pipeline.batch(3)["image"])


def test_another_seed_gives_other_batches():
    assert not set(digests(building.pipeline(f"{CLASSIFIER} {DEMO}"))) & set(
        digests(building.pipeline(f"{CLASSIFIER} {DEMO} seed=1"))
    )


@pytest.mark.parametrize("length", [1, 7, 65_537])
def test_an_epoch_is_a_permutation(length):
    assert sorted(Sampler(np.arange(length), 3).records_at(range(length, 2 * length))) == list(range(length))


def test_changing_one_stage_leaves_every_other_draw_alone():
    def draws(overrides):
        pipeline = building.pipeline(f"{DETECTOR} {DEMO} {overrides}")
        return pipeline.sampler.records_at(range(20)), {
            seen.stage: (seen.params, seen.applied) for seen in pipeline.trace(0, 5)[0]
        }

    (order, first), (other_order, second) = draws(""), draws("augment.brightness.max_delta=0.3 ~augment.zoom")
    assert order == other_order
    assert [stage for stage in second if first[stage] != second[stage]] == ["brightness"]


def test_draws_differ_by_epoch_and_images_and_masks_move_together():
    mask = (data.noise(8, 8, 1) > 100).astype(np.uint8).repeat(4, 0).repeat(4, 1) * 255
    for folder in ("before", "after", "mask"):
        data.write(f"data/{folder}/0.png", data.encoded(mask))
    moves = "+augment.turn={_target_:framework.transforms.QuarterTurn}"
    batch = building.pipeline(
        f"{UNET} data=paired_folders data.root=data {moves} input.size=[16,16]", training=True
    ).batch(1)
    assert np.array_equal(batch["image"] > 0, (batch["mask"] == 1).repeat(2, -1))
    assert len({image.tobytes() for image in batch["image"]}) == 4


def test_image_files_are_read_without_python():
    data.folders()
    graph = (
        building.pipeline(f"{CLASSIFIER} data=image_folder data.root=data").batches(1)._as_serialized_graph().numpy()
    )
    assert b"ReadFile" in graph and b"PyFunc" not in graph


@pytest.mark.parametrize("preset", ["none", "light", "standard", "strong"])
def test_presets_give_the_same_batch_for_any_sources_range(preset):
    pixels, images = data.floats(8, 8, 8, 3), []
    for low, high in [(0, 1), (-1, 1)]:
        overrides = data.hdf5(f"{low}.h5", {"x": low + pixels * (high - low), "y": np.arange(8) % 2})
        images.append(building.pipeline(f"{CLASSIFIER} {overrides} augment={preset}").batch(1)["image"])
    np.testing.assert_allclose(*images, atol=1e-4)


def test_the_last_conversion_follows_what_the_model_declares():
    custom = (
        f"+recipe=classifier {data.folders()} augment=none model=custom model.fn=tests.support.code.rescaling_model"
    )
    assert building.pipeline(f"{custom} model.input_range=[0,255]").batch(1)["image"].max() == 199
    assert building.pipeline(f"{custom} model.input_range=[0,1]").batch(1)["image"].max() == pytest.approx(199 / 255)


def test_no_recipe_turns_red_to_yellow():
    for recipe in Path(__file__).parents[2].glob("recipes/ssd*.yaml"):
        hue = building.plan(f"+recipe={recipe.stem}").augment.get("hue")
        assert hue is None or hue.max_delta <= 0.03


def test_balance_repeats_the_records_of_rare_classes():
    resolved = building.resolved(f"{data.marked()} train.balance=1")
    assert np.bincount(resolved.index.labels[resolved.members]).tolist() == [8, 7, 8]


def test_the_api_gives_the_training_batches():
    config = api.compose(*f"{DETECTOR} {DEMO}".split())
    batches, run = list(api.dataset(config)), api.train(config, "run")
    lines = list(api.open_run("run").steps)
    assert [batch["records"].numpy().tolist() for batch in batches] == [line["records"] for line in lines]
    assert batches[0]["boxes"].values.shape == (lines[0]["labels"]["count"], 4) and run.metrics["split"] == "val"
