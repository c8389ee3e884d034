"""PNG files give Pillow's pixels on every path, or are refused before training."""

import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from framework.core.errors import RecordError
from framework.core.lazy import tf
from framework.io import images, png
from framework.pipeline.decoding import Decoder
from tests.support import CLASSIFIER, building, data

FOLDERS = f"{CLASSIFIER} data=image_folder data.root=data"
PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def interlaced(pixels):
    """Pillow reads these, and does not write them."""

    def chunk(named):
        return (len(named) - 4).to_bytes(4) + named + zlib.crc32(named).to_bytes(4)

    plain = data.encoded(pixels)
    rows = [row for top, left, down, across in PASSES for row in pixels[top::down, left::across] if row.size]
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return plain[:8] + chunk(plain[12:28] + b"\1") + chunk(b"IDAT" + stream) + plain[-12:]


def speckled(height=130, width=170, bands=3):
    return np.random.RandomState(0).randint(0, 90, (height, width, bands), np.uint8)


@given(st.integers(2, 300), st.integers(2, 300), st.sampled_from([1, 3, 4]), st.booleans())
def test_the_quick_decoder_agrees_with_pillow(height, width, bands, is_interlaced):
    content = (interlaced if is_interlaced else data.encoded)(speckled(height, width, bands))
    assert png.is_whole(content)
    assert np.array_equal(png.decode(content, height, width * bands), np.atleast_3d(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("harm", [lambda file: file[:-12], lambda file: file[:-16] + bytes(4) + file[-12:]])
def test_sound_pixels_in_a_file_that_tensorflow_refuses_are_read_without_the_cache(harm):
    content = harm(data.encoded(speckled()))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.decode_png(content)
    data.folders()
    data.write("data/a/0.png", content)
    assert np.array_equal(Decoder(building.index(FOLDERS))(tf.constant(0))[0], speckled())


@pytest.mark.parametrize("decode", [images.decode, images.decode_mask])
def test_the_zeros_of_a_failed_copy_are_not_taken_for_pixels(decode):
    whole = data.encoded(speckled())
    content = whole[: len(whole) // 2].ljust(len(whole), b"\0")
    assert not np.array_equal(Image.open(io.BytesIO(content)), speckled())
    with pytest.raises(RecordError, match="do not match their checksum"):
        decode(content)
