"""Several sets as one."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framework.core.errors import ConfigError, DataError
from framework.pipeline.keys import key_for
from framework.pipeline.sampler import Quota, Sampler
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run
from tests.support import CLASSIFIER, DETECTOR, UNET, building, read
from tests.support.layouts import HEIGHT, WIDTH, each, lay_out, voc


def mixture(**sets):
    entries = (f"{name}:{{_target_:framework.sources.{own},root:{name}}}" for name, own in sets.items())
    return f"data=mixture +data.sources={{{','.join(entries)}}}"


BOXES = f"{DETECTOR} {mixture(old='Voc', new='Yolo')} data.val_fraction=0.2"


def detection_sets(line="1 .5 .5 .25 .5\n0 .25 .25 .25 .25\n"):
    lay_out(each("JPEGImages/{}.png", numbers=range(10)) | each("Annotations/{}.xml", voc("Cat"), range(10)), "old")
    labels = each("labels/{}.txt", line, range(5)) | {"classes.txt": "dog\ncat"}
    lay_out(each("images/{}.png", numbers=range(5)) | labels, "new")


def reopened(resolved):
    again = ResolvedPlan.of(Plan.of(resolved.plan.config()))
    assert again.plan.config() == resolved.plan.config()
    return again


def as_read(resolved, name):
    return building.pipeline(resolved).trace(list(resolved.index.names).index(name))[0][0].example.to_numpy()


def names_in(index, split):
    return {index.names[record] for record in index.indices(split)}


def test_formats_join_with_their_own_names_splits_and_boxes_and_classes_merge_by_name(capsys):
    detection_sets()
    resolved = reopened(building.resolved(BOXES))
    assert resolved.index.classes.names == ("Cat", "dog") and "'cat' in the set new" in capsys.readouterr().err
    for name, reader in {"old": "voc", "new": "yolo"}.items():
        alone = building.index(f"{DETECTOR} data={reader} data.root={name} data.val_fraction=0.2")
        assert {f"{name}/{own}" for own in names_in(alone, "val")} <= names_in(resolved.index, "val")
    assert len(names_in(resolved.index, "val")) == 3
    old, new = as_read(resolved, "old/JPEGImages/3.png"), as_read(resolved, "new/images/3.png")
    assert (old.boxes.tolist(), old.classes.tolist()) == ([[2, 3, 12, 20]], [0])
    assert (new.boxes.tolist(), new.classes.tolist()) == ([[12, 6, 20, 18], [4, 3, 12, 9]], [0, 1])
    assert np.array_equal(new.image, Image.open("new/images/3.png"))
    assert resolved.index.native_loader()  # plain files stay on the fast path
    (finding,) = (one for one in resolved.findings.all if one.code == "class_in_one_set")
    assert finding.fault.message == "dog is labelled only in new (5), so it is taught as background in old"


@pytest.mark.parametrize("rename", ["data.rename={dog:null}", "data.sources.new.rename={dog:null}"])
def test_a_class_is_dropped_in_one_set_or_in_all(rename):
    detection_sets()
    resolved = reopened(building.resolved(f"{BOXES} {rename}"))
    assert as_read(resolved, "new/images/0.png").classes.tolist() == [0]
    assert not {one.code for one in resolved.findings.all} & {"class_in_one_set", "label_unknown"}


def test_splits_and_folds_keep_copies_together_across_sets():
    detection_sets()
    leaked = min(names_in(building.index(BOXES), "val") & {f"old/JPEGImages/{n}.png" for n in range(10)})
    twin = min(name for name in names_in(building.index(BOXES), "train") if name.startswith("new"))
    Image.open(leaked).save(twin, compress_level=0)
    val = names_in(building.index(BOXES), "val")
    assert (leaked in val) == (twin in val) and not building.index(BOXES).seen("val").any()
    folds = [names_in(building.index(f"{BOXES} data.folds=2 data.fold={fold}"), "val") for fold in (0, 1)]
    assert len(folds[0] | folds[1]) == len(folds[0]) + len(folds[1]) == 15
    assert (leaked in folds[0]) == (twin in folds[0])
    assert all(sum(name.startswith("new") for name in fold) in (2, 3) for fold in folds)


def test_a_small_sets_wrong_convention_does_not_hide_among_the_others():
    detection_sets()
    found, messages = building.found(f"{BOXES} data.sources.new.box_units=pixels")
    assert ("box_format_suspect", "error", None) in found
    assert "in the set new, 10 of 10 boxes" in messages and "data.sources.new.box_units=fractions" in messages


def test_repairs_and_exclusions_reach_the_right_record():
    detection_sets()
    Path("new/labels/2.txt").write_text("0 .9 .5 .5 .5\n")
    Path("skip.txt").write_text("new/images/4.png")
    resolved = reopened(building.resolved(f"{BOXES} data.exclude=skip.txt data.sources.old.exclude=[JPEGImages/1.png]"))
    assert ("box_outside_image", "fix", "new/images/2.png") in building.found(resolved)[0]
    assert as_read(resolved, "new/images/2.png").boxes[0, 2] == WIDTH
    assert set(resolved.index.names) - names_in(resolved.index, "all") == {"new/images/4.png", "old/JPEGImages/1.png"}


def test_each_set_keeps_its_range_and_channels_and_is_brought_to_the_common_form():
    lay_out(each("0/{}.png") | each("1/{}.png"), "photos")
    x = np.random.RandomState(0).rand(8, HEIGHT, WIDTH, 1).astype(np.float32) * 2 - 1
    Path("arrays").mkdir()
    np.savez("arrays/a.npz", x=x, y=np.arange(8) % 2 + 1)
    resolved = reopened(building.resolved(f"{CLASSIFIER} {mixture(arrays='Numpy', photos='ImageFolder')}"))
    assert not resolved.findings.all and resolved.plan.data.sources["arrays"].range == (-1, 1)
    array, photo = as_read(resolved, "arrays/a.npz#3"), as_read(resolved, "photos/0/2.png")
    np.testing.assert_allclose(array.image, (x[3].repeat(3, -1) + 1) * 127.5, atol=1e-3)
    assert np.array_equal(photo.image, Image.open("photos/0/2.png"))
    assert [resolved.index.classes.names[own.label.argmax()] for own in (array, photo)] == ["2", "0"]


def test_masks_with_other_values_merge_by_their_classes_names():
    stripes = np.uint8(np.indices((HEIGHT, WIDTH))[1] // 16)
    lay_out(each("images/a{}.png") | each("masks/a{}.png", stripes * 255), "a")
    lay_out(each("images/b{}.png") | each("masks/b{}.png", stripes), "b")
    named = "data.sources.a.classes=[ground,cell] data.sources.b.classes=[cell,ground]"
    resolved = reopened(building.resolved(f"{UNET} {mixture(a='PairedFolders', b='PairedFolders')} {named}"))
    first, last = (as_read(resolved, resolved.index.names[record]).mask[..., 0] for record in (0, 11))
    assert np.array_equal(first, stripes) and np.array_equal(last, 1 - stripes) and not resolved.findings.all


def test_weights_set_the_shares_of_the_stream_and_of_mixed_in_partners():
    detection_sets()
    pipeline = building.pipeline(f"{BOXES} data.weights={{old:1,new:3}}")
    drawn = pipeline.sampler.records_at(range(12 * 8))
    assert Counter(map(pipeline.index.set_of, drawn)) == {"old": 24, "new": 72}
    assert [int(record) for _, record in pipeline.sampler.stream(17).take(20)] == drawn[17:37]
    partners = [pipeline.index.set_of(int(pipeline.sampler.any_record(key_for(0, "", n)))) for n in range(200)]
    assert 130 < partners.count("new") < 170


@given(st.integers(1, 9), st.integers(1, 9), st.data())
def test_whatever_its_share_a_set_uses_its_records_evenly(first, second, data):
    drawn = data.draw(st.integers(1, first + second - 1))
    quotas = [Quota("a", 0, first, drawn), Quota("b", first, second, first + second - drawn)]
    sampler = Sampler(np.arange(first + second), 0, np.arange(first + second) // 2, quotas)
    uses = np.bincount(sampler.records_at(range(3 * (first + second))), minlength=first + second)
    assert uses[:first].sum() == 3 * drawn and max(np.ptp(uses[:first]), np.ptp(uses[first:])) <= 1


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ("data=mixture", ConfigError, "needs its sets"),
        (f"{BOXES} data.root=old", ConfigError, "data.sources.old.root=PATH"),
        (f"{BOXES} data.weights={{olf:1,new:1}}", ConfigError, "Did you mean old"),
        (f"{BOXES} data.weights={{new:0.3}}", ConfigError, "Add data.weights.old"),
        (f"{BOXES} data.sources.new.rot=1", ConfigError, "Did you mean data.sources.new.root"),
        (f"{BOXES} data.sources.new.root=gone", DataError, "in the set new: data.sources.new.root=gone does not exist"),
        (f"{BOXES} data.sources.new.range=[-inf,inf]", DataError, "cannot be scaled"),
        (f"{BOXES} data.channels=4", DataError, "cannot all be read with 4 channels"),
        (f"{BOXES} data.sources.new._target_=framework.sources.ImageFolder", DataError, "new holds classification"),
    ],
)
def test_a_mixture_that_cannot_work_is_refused_with_the_key_to_change(overrides, error, message):
    detection_sets()
    with pytest.raises(error, match=message):
        building.resolved(overrides)


@pytest.mark.slow
def test_a_run_scores_each_set_and_reproduces_once_told_where_a_set_has_moved(cli):
    for name in ("old", "new"):
        lay_out(each(f"cat/{name}{{}}.png") | each(f"dog/{name}{{}}.png"), name)
    data = mixture(old="ImageFolder", new="AutoDetect")
    cli(f"train {CLASSIFIER} {data} data.weights={{old:1,new:2}} data.val_fraction=0.4 hydra.run.dir=run")
    scores = read("run/metrics.json")
    within = cli("evaluate run eval.split=all --json").json["per_set"]["new"]
    alone = cli("evaluate run data=image_folder data.root=new eval.split=all --json").json
    assert [own["records"] for own in scores["per_set"].values()] == [4, 4] and scores["records"] == 8
    assert within["accuracy"] == alone["accuracy"]
    assert within["loss"] == pytest.approx(alone["loss"], rel=1e-4)
    shutil.move("new", "moved")
    assert "interlock reproduce run data.sources.new.root=YOUR_COPY" in cli("reproduce run", 3).err
    assert cli("reproduce run data.sources.new.root=moved --json").json["identical"]
    building.stopped(f"{CLASSIFIER} {data} data.sources.new.root=moved data.weights={{old:1,new:2}}", "cut")
    shutil.move("moved", "back")
    assert "fork" not in cli("resume cut data.sources.new.root=back").err
    assert Run.open("cut").config["data"]["sources"]["new"]["root"].endswith("back")
