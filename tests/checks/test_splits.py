"""Splits held against each other, and the pixel range against the pixels."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framework.core.components import joined
from tests.support import CLASSIFIER, building, data

FOLDERS = "data=image_folder data.root=data"


def photo(seed):
    """Smooth, and leaning to red, as photos do."""
    coarse = np.random.RandomState(seed).randint(0, 160, (6, 8, 3)) + np.array([90, 40, 0])
    return Image.fromarray(coarse.astype(np.uint8)).resize((96, 72), Image.Resampling.BICUBIC)


def save(image, name, **options):
    image.save(data.write(f"data/{name}", b""), **options)


def arrays(train=lambda x: x, val=lambda x: x):
    data.write("data/README", "")
    for split, change, seeds in (("train", train, range(16)), ("val", val, range(16, 24))):
        pixels = np.stack([np.asarray(photo(seed), np.float32) for seed in seeds])
        np.savez(f"data/{split}.npz", x=change(pixels), y=np.arange(len(pixels)) % 2)
    return "data=numpy data.root=data"


def codes(overrides):
    return {(code, action) for code, action, _ in building.found(overrides)[0]}


def test_splits_that_agree_are_quiet():
    assert codes(arrays()) == set()


def test_a_split_in_bgr_is_found_and_the_advice_mends_it():
    overrides = arrays(val=lambda x: x[..., ::-1])
    assert "data.bgr_splits=[val]" in building.found(overrides)[1]
    index = building.index(f"{overrides} data.bgr_splits=[val]")
    assert np.array_equal(index.read(index.indices("val")[0])[0], photo(16))
    assert codes(f"{overrides} data.bgr_splits=[val]") == set()


def test_a_split_that_is_scaled_apart_is_refused():
    assert ("range_inconsistent", "error") in codes(arrays(val=lambda x: x / 255))


def test_pixels_that_were_scaled_twice_get_advice_that_works():
    overrides = arrays(*[lambda x: x / 255**2] * 2)
    advice = building.found(overrides)[1].rpartition("set ")[2]
    assert codes(overrides) == {("range_underused", "error")} and codes(f"{overrides} {advice}") == set()


@pytest.mark.parametrize("value", [3e38, -9999])
def test_an_outlier_does_not_set_the_range(value):
    def spoilt(pixels):
        heights = pixels * 4
        heights[[3, 8, 12], 5, 7] = value
        return heights

    overrides = arrays(train=spoilt, val=lambda pixels: pixels * 4)
    assert ("range_outliers", "error", "train.npz#3") in building.found(overrides)[0]
    low, high = building.index(f"{overrides} validate.range_outliers.action=drop").range
    assert low >= 0 and high < 2000


def test_resaved_and_resized_copies_leak_and_other_photos_do_not():
    for seed in range(12):
        save(photo(seed), f"train/{'ab'[seed % 2]}/{seed}.png")
    save(photo(0), "val/a/resaved.jpg", quality=80)
    save(photo(1).resize((64, 48)), "val/b/resized.png")
    save(photo(99), "val/b/other.png")
    assert building.found(FOLDERS)[0] == [
        ("split_leak", "warn", f"val/{n}") for n in ("a/resaved.jpg", "b/resized.png")
    ]


def test_the_automatic_split_keeps_copies_together():
    for seed in range(20):
        save(photo(seed), f"{'ab'[seed % 2]}/{seed}.png")
        save(photo(seed), f"{'ab'[seed % 2]}/{seed} (copy).jpg", quality=90)
    overrides = f"{FOLDERS} data.val_fraction=0.3"
    assert len(building.index(overrides).indices("val")) and ("split_leak", "warn") not in codes(overrides)


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=12))
def test_copies_of_copies_form_one_group(pairs):
    groups = [{number} for number in range(12)]
    for one, other in pairs:
        both = groups[one] | groups[other]
        groups = [both if number in both else group for number, group in enumerate(groups)]
    assert joined(12, np.array(pairs, np.int32).reshape(-1, 2)).tolist() == list(map(min, groups))


@pytest.mark.slow
def test_evaluate_finds_seen_images_by_their_content(cli):
    for seed in range(8):
        save(photo(seed), f"{'ab'[seed % 2]}/{seed}.png")
    cli(f"train {CLASSIFIER} {FOLDERS} data.val_fraction=0 hydra.run.dir=run")
    shutil.copy("data/a/0.png", data.write("other/a/renamed.png", b""))
    photo(1).save(data.write("other/b/resaved.jpg", b""), quality=90)
    photo(99).save("other/b/new.png")
    assert cli("evaluate run data.root=other --json").json["seen"] == 2
