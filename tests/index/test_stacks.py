"""The quick ways through the index give what the plain ones give."""

import numpy as np
import pytest
from PIL import Image

from framework.index.catalog.catalog import TYPECODES
from framework.index.dataset import DatasetIndex
from framework.index.mixture import MixedIndex
from framework.index.pixels import likeness
from framework.index.pixels.scan import scan_pixels
from framework.index.pixels.thumbnails import Thumbnails
from framework.io import images
from framework.sources import Hdf5, ImageFolder, Mixture
from tests.support import data


def pixels_of(shape, dtype=np.uint8, seed=0):
    return np.random.RandomState(seed).uniform(0, 255, shape).astype(dtype)


def with_nan(values):
    values[3, 1, 2] = np.nan
    return values


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"x": pixels_of((9, 3, 8, 8)), "y": np.arange(9) % 2}, {"compression": "gzip", "chunks": (4, 3, 8, 8)}),
        ({"x": pixels_of((9, 64), np.uint16), "y": np.arange(9) % 2}, {}),
        ({"x": with_nan(pixels_of((9, 8, 8, 3), ">f8")), "y": pixels_of((9, 8, 8), np.float32)}, {}),
    ],
)
def test_rows_read_together_are_indexed_and_scanned_as_they_are_one_by_one(monkeypatch, arrays, options):
    def learnt(cache):
        monkeypatch.setenv("INTERLOCK_CACHE", cache)
        index = DatasetIndex(Hdf5(root="data/a.h5", bgr_splits=("all",)))
        columns = [(index.catalog.folder / name).read_bytes() for name in [*TYPECODES, "notes.json"]]
        return index.read.stacked(np.arange(9)) is not None, columns, vars(index.pixels)

    data.hdf5("data/a.h5", arrays, **options)
    were_together, *together = learnt("together")
    monkeypatch.setattr(Hdf5, "load_rows", lambda *_: None)
    were_still_together, *apart = learnt("apart")
    assert were_together and not were_still_together
    np.testing.assert_equal(together, apart)


def test_thumbnails_of_a_stack_are_pillows_of_each():
    stack = pixels_of((5, 23, 9, 3))
    stack[2] = 7
    tones, cells = likeness.thumbnails_of(stack)
    assert np.isnan(tones[2]).all() and not cells[2].any()
    for place in (0, 4):
        small = Image.fromarray(stack[place]).convert("L").convert("F").resize((16, 16), Image.Resampling.BILINEAR)
        values = np.asarray(small, float).ravel()
        assert tones[place] == pytest.approx([values.mean(), values.std()])
        assert np.array_equal(cells[place], np.rint((values - values.mean()) / values.std() * likeness.STEPS))


def test_the_shortcuts_in_the_search_for_copies_lose_none():
    tones, cells = likeness.thumbnails_of(pixels_of((40, 3, 3, 1)))
    spectra = Thumbnails(cells, tones, np.ones(40))._whole_spectra / 60_000
    shapes = (cells / np.linalg.norm(cells.astype(float), axis=1, keepdims=True)).reshape(40, 16, 16)
    for turn in range(likeness.TURNS):
        others = np.stack([likeness.turned(shape, turn) for shape in shapes])
        assert (spectra @ spectra.T + 1e-5 >= np.tensordot(shapes, others, [(1, 2), (1, 2)])).all()

    grey = pixels_of((90, 70))
    grey[:12] = 0
    resized = likeness._resized(grey, 64, 50)
    assert likeness._shading(grey, (64, 50)) == pytest.approx(likeness._resized(resized, 8, 7), abs=1e-3)
    assert 0 < np.mean((resized < 1) | (resized > 254)) <= likeness._most_cut_off(grey) < 1


def test_each_file_of_a_mixture_is_decoded_once_for_the_whole_and_for_its_set(monkeypatch):
    for number in range(12):
        pixels = pixels_of((8, 8, 3) if number < 6 else (8, 8), seed=number)
        data.write(f"{'ab'[number // 6]}/{number % 2}/{number}.png", data.encoded(pixels, "PNG"))
    decode, decoded = images.decode, []
    monkeypatch.setattr(images, "decode", lambda content, *a, **k: decoded.append(content) or decode(content, *a, **k))
    index = MixedIndex(Mixture(sources={name: ImageFolder(root=name) for name in "ab"}))
    colour, grey = (scan_pixels(part.read) for part in index.sets.values())
    assert sorted(decoded) == sorted(set(decoded)) and len(decoded) == 12
    assert np.isnan(grey.tints).all() and np.array_equal(index.pixels.tints, [*colour.tints, *[0] * 6])
