"""Images keep their bands and their depth."""

import numpy as np
import pytest
import tifffile

from tests.support import building, data

FOLDERS = "data=image_folder data.root=data data.val_fraction=0"


def save_tiffs(shape, dtype, **options):
    arrays = [(data.floats(*shape) * np.iinfo(dtype).max).astype(dtype) for _ in range(4)]
    for number, array in enumerate(arrays):
        tifffile.imwrite(data.write(f"data/{'ab'[number // 2]}/{number}.tif", b""), array, **options)
    return arrays


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((12, 16, 3), np.uint16, {"photometric": "rgb"}),
        ((12, 16, 4), np.uint8, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        ((12, 16, 6), np.uint16, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        ((5, 12, 16), np.uint16, {"photometric": "minisblack", "planarconfig": "separate"}),
    ],
)
def test_a_tiff_gives_what_tifffile_wrote(shape, dtype, options):
    first = save_tiffs(shape, dtype, **options)[0]
    pixels = building.index(FOLDERS).read(0)[0]
    assert pixels.dtype == dtype and np.array_equal(pixels, np.moveaxis(first, 0, -1) if shape[0] == 5 else first)


def test_further_pages_are_reported():
    save_tiffs((5, 12, 16), np.uint8, photometric="minisblack", metadata={"axes": "TYX"})
    assert ("band_unread", "warn", None) in building.found(FOLDERS)[0]


def test_a_fourth_band_that_passes_for_transparency_is_reported():
    for number in range(4):
        data.write(f"data/{'ab'[number // 2]}/{number}.png", data.encoded(data.noise(channels=4)))
    assert "data.channels=4" in building.found(FOLDERS)[1]
    assert building.index(f"{FOLDERS} data.channels=4").read(0)[0].shape == (16, 16, 4)
