"""Masks as people save them: in several palettes and modes, smoothed, compressed, or with a void outline."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.support import building, data

PAIRS = "+recipe=unet data=paired_folders data.root=data data.val_fraction=0"
NAVY, GOLD = (20, 20, 120), (250, 200, 0)


def square(number, value=1):
    mask = np.zeros((48, 64), np.uint8)
    mask[10:28, 5 + number : 29 + number] = value
    return mask


def save(make, suffix="png"):
    for number in range(6):
        data.picture(f"data/images/{number}.png", 48, 64)
        mask = make(number)
        mask = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        mask.save(data.write(f"data/masks/{number}.{suffix}", b""))


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette([level for colour in colours for level in colour])
    return image


def object_masks(overrides=PAIRS):
    index = building.index(overrides)
    return [index.read(record)[1][..., 0] == index.mask_values[1] for record in range(len(index))]


def test_palettes_and_modes_that_show_the_same_colours_give_the_same_classes():
    def mask(number):
        if number % 3 == 0:
            return with_palette(1 - square(number), [GOLD, NAVY])
        return with_palette(square(number), [NAVY, GOLD]).convert("P" if number % 3 == 1 else "RGB")

    save(mask)
    assert building.index(PAIRS).classes.names == ("#141478", "#fac800") and building.found(PAIRS)[0] == []
    assert all(np.array_equal(found, square(number)) for number, found in enumerate(object_masks()))


def test_palettes_that_give_one_index_several_colours_are_reported():
    save(lambda number: with_palette(square(number), [NAVY, (200, 40 * number, 0)]))
    assert ("mask_palettes_differ", "warn", None) in building.found(PAIRS)[0]
    assert building.index(f"{PAIRS} data.mask_coding=stored").classes.names == ("0", "1")


def test_blue_is_not_the_grey_level_255():
    save(lambda number: np.array([(0, 0, 0), (0, 0, 255), (255, 255, 255)], np.uint8)[square(number, 1 + number % 2)])
    assert len(building.index(PAIRS).classes.names) == 3


@pytest.mark.parametrize(("blur", "suffix"), [(0, "jpg"), (1, "png")])
def test_noise_and_grey_edges_are_counted_and_read_as_the_nearest_class(blur, suffix):
    save(lambda number: Image.fromarray(square(number, 255)).filter(ImageFilter.GaussianBlur(blur)), suffix)
    assert building.found(PAIRS)[0] == [("mask_noisy", "fix", None)]
    assert building.index(PAIRS).classes.names == ("0", "255")
    assert all((found != square(number)).sum() <= 4 for number, found in enumerate(object_masks()))


def test_small_class_ids_saved_as_jpeg_are_refused():
    save(lambda number: square(number, 1 + number % 3), "jpg")
    found, messages = building.found(PAIRS)
    assert ("mask_noisy", "error", None) in found and "JPEG" in messages


def test_one_and_255_that_never_meet_are_refused():
    save(lambda number: square(number, (1, 255)[number % 2]))
    assert ("mask_values_differ", "error", None) in building.found(PAIRS)[0]


def test_a_void_outline_is_pointed_out_with_the_setting_that_ignores_it():
    def outlined(number):
        mask = square(number, 1 + number % 2)
        mask[9, 5 + number : 29 + number] = 255
        return mask

    save(outlined)
    assert "data.mask_ignore=255" in building.found(PAIRS)[1]
    assert building.found(f"{PAIRS} data.mask_ignore=255")[0] == []
