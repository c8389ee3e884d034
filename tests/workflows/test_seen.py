"""A score comes only from records that the weights never saw."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import UNET, data, read

LINEAR = (
    "+recipe=classifier model=custom model.fn=tests.support.keras_code.noisy model.input_range=[0,1] augment=none "
    "train.batch_size=4 train.steps=2 eval.recalibrate=1 data=image_folder data.root=data"
)


def names_in(run, split):
    return {line["name"] for line in read(f"{run}/records.jsonl") if line["split"] == split}


def scored_in(run):
    return {line.split(",")[1] for line in Path(run, "validation.csv").read_text().splitlines()[1:]}


def test_evaluate_leaves_out_what_the_run_trained_on_however_it_is_asked(cli):
    data.folders(count=12)
    cli(f"train {LINEAR} data.folds=3 hydra.run.dir=run")
    assert "the weights have seen 8 of the 8" in cli("evaluate run data.fold=1 --trust", 3).err
    whole = cli("evaluate run eval.split=all --trust --json").json
    assert (whole["records"], whole["seen"], whole["accuracy"]) == (8, 16, read("run/metrics.json")["accuracy"])
    assert "the weights trained on 16" in cli("evaluate run eval.split=train --trust").out

    first, second, third = sorted(names_in("run", "train"))[:3]
    shutil.copy(f"data/{first}", data.write("other/a/renamed.png", b""))
    ImageOps.mirror(Image.open(f"data/{second}")).save("other/a/mirrored.png")
    Image.open(f"data/{third}").save("other/a/resaved.bmp")
    data.picture("other/b/new.png")
    shutil.rmtree("data")
    other = cli("evaluate run data.root=other --trust --json").json
    assert (other["records"], other["seen"]) == (1, 3)


def test_ancestors_count_though_their_folders_are_gone(cli):
    data.folders(count=12)
    cli(f"train {LINEAR} data.val_fraction=0.5 hydra.run.dir=first")
    cli(f"train {LINEAR} model.weights=first data.folds=3 hydra.run.dir=second --trust")
    trained, unseen = names_in("first", "train") | names_in("second", "train"), scored_in("second")
    assert unseen and not unseen & trained and read("second/metrics.json")["seen"] == 8 - len(unseen)
    shutil.rmtree("first")
    assert cli("reproduce second --trust --json").json["identical"]
    forked = cli("resume second data.fold=1 train.steps=3 --trust")
    assert "take its place" in forked.err and scored_in("second-fork1") == unseen


def test_train_holds_out_its_own_split_where_val_is_seen_and_test_must_be_new_to_both(cli):
    data.folders("data/train", count=10)
    shutil.copytree("data/train", "data/val")
    shutil.copytree("data/train", "data/test")
    data.picture("data/test/a/new.png")
    assert "leaving out 18 seen" in cli(f"train {LINEAR} hydra.run.dir=run").out
    assert {name.partition("/")[2] for name in scored_in("run")}.isdisjoint(n[6:] for n in names_in("run", "train"))
    test = cli("evaluate run eval.split=test --trust --json").json
    assert (test["records"], test["seen"]) == (1, 20)


def test_a_group_is_known_again_in_other_data(cli):
    for root, patients in (("data", "ABCD"), ("other", "ABCDEF")):
        rows = [(f"{root}{patient}{n}.png", "ab"[n], patient) for patient in patients for n in (0, 1)]
        data.write(f"{root}/labels.csv", "filename,label,patient\n" + "".join(",".join(row) + "\n" for row in rows))
        for name, *_ in rows:
            data.picture(f"{root}/{name}")
    cli(f"train {LINEAR} data=csv hydra.run.dir=run")
    scores = cli("evaluate run data.root=other --trust --json").json
    assert (scores["records"], scores["seen"]) == (6, 6)


def test_a_run_keeps_its_stored_split(cli, monkeypatch):
    data.folders(count=12)
    with monkeypatch.context() as patch:
        patch.setattr(
            "framework.index.splits.holdout.hold_out", lambda _, records, seed: np.arange(len(records.labels)) % 4 == 0
        )
        cli(f"train {LINEAR} hydra.run.dir=run")
    Path("run/seen.npz").unlink()
    assert cli("evaluate run --trust --json").json["records"] == 6
    assert cli("reproduce run --trust --json").json["identical"]
    assert cli("replay run --step 2 --trust --json").json["matches_snapshot"]


def test_other_data_does_not_rescale_the_model(cli):
    x = np.random.RandomState(0).rand(12, 8, 8, 1).astype(np.float32) * np.r_[[1] * 8, [0.3] * 4][:, None, None, None]
    np.savez("all.npz", x_train=x[:8], y_train=x[:8] * 9, x_val=x[8:], y_val=x[8:] * 9)
    np.savez("other.npz", x_val=x[8:], y_val=x[8:] * 9)
    cli(f"train {UNET} data=numpy data.root=all.npz hydra.run.dir=run")
    assert cli("evaluate run data.root=other.npz --json").json["mae"] == pytest.approx(read("run/metrics.json")["mae"])


def test_classes_in_another_order_are_refused(cli, copy_of):
    classes = read(copy_of("classification") / "check.json")["classes"]
    assert "learnt" in cli(f"evaluate run data.classes=[{','.join(classes[::-1])}]", 3).err


def test_every_other_split_takes_its_thresholds_from_val(cli, copy_of):
    val = read(copy_of("detection") / "metrics.json")["per_class"]
    test = cli("evaluate run eval.split=train --json").json["per_class"]
    assert all(
        scores.get("threshold") == val[name].get("threshold") for name, scores in test.items() if scores["count"]
    )


def test_a_fixed_cameras_new_frames_are_not_taken_for_seen_ones(cli):
    board = Image.fromarray(data.noise(6, 6)).resize((320, 320), Image.Resampling.BICUBIC)
    for number, name in enumerate(["data/a/0", "data/a/1", "data/b/2", "data/b/3", "other/a/4", "other/b/5"]):
        frame = np.array(board)
        frame[100:104, 30 + 40 * number :][:, :8] ^= 128
        data.write(f"{name}.png", data.encoded(frame))
    Image.open("data/a/0.png").save("other/a/resaved.bmp")
    cli(f"train {LINEAR} input.size=[8,8] data.val_fraction=0 hydra.run.dir=run")
    assert cli("evaluate run data.root=other --trust --json").json["seen"] == 1
