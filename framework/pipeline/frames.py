"""Decoded frames from a memory-mapped file. Decoding is most of a pipeline's cost, and a crop reads only its rows."""

import types
from pathlib import Path

import numpy as np

from framework.core.console import warn
from framework.core.errors import DataError
from framework.core.lazy import Tensor, tf
from framework.index.dataset import DatasetIndex
from framework.io.mapping import mapped
from framework.pipeline.decoding import Decoder
from framework.pipeline.frame_cache import CacheSettings, FrameCache


class Frames:
    """Gives what the decoder gives, from the cache for the records that are in it."""

    def __init__(self, index: DatasetIndex, decoder: Decoder, folder: Path) -> None:
        self._index, self._decoder = index, decoder
        offsets = np.load(folder / "offsets.npy")
        self._complete = bool((offsets[index.kept, 0] >= 0).all())
        self._offsets, self._shapes = tf.constant(offsets), tf.constant(decoder.shapes)
        self._packs = [_mapped(folder / str(slot), field.dtype) for slot, field in enumerate(index.fields)]

    def __call__(self, record: Tensor) -> list[Tensor]:
        offsets = tf.gather(self._offsets, record)
        if self._complete:
            return self._cached(record, offsets)
        return list(
            tf.nest.flatten(
                tf.cond(offsets[0] >= 0, lambda: self._cached(record, offsets), lambda: self._decoder(record))
            )
        )

    def _cached(self, record: Tensor, offsets: Tensor) -> list[Tensor]:
        shapes, arrays = tf.cast(tf.gather(self._shapes, record), tf.int64), []
        for slot, field in enumerate(self._index.fields):
            height, width = tf.unstack(shapes[slot])
            (pack,) = tf.raw_ops.OptionalGetValue(
                optional=self._packs[slot], output_types=[field.dtype], output_shapes=[[None]]
            )
            values = tf.slice(pack, [offsets[slot]], [height * width * field.channels])
            arrays.append(tf.reshape(values, [height, width, field.channels]))
        return arrays


def _mapped(path: Path, dtype: str) -> Tensor:
    """The file as an optional tensor, without a copy. A dataset copies any plain tensor that its functions use."""
    values = mapped(path, dtype)
    # DLPack hands over only what claims to be writable. TensorFlow never writes to memory that it does not own.
    interface = values.__array_interface__ | {"data": (values.ctypes.data, False)}
    shared = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=values))
    with tf.device("CPU"):
        return tf.raw_ops.OptionalFromValue(components=[tf.experimental.dlpack.from_dlpack(shared.__dlpack__())])


def cached_frames(
    index: DatasetIndex, settings: CacheSettings, side: int | None, worth_building: bool
) -> Decoder | Frames:
    decoder, cache = Decoder(index, side), FrameCache(index, settings, side)
    if not (len(cache.records) and (cache.exists or worth_building)):
        return decoder
    try:
        return Frames(index, decoder, cache.folder())
    except (DataError, OSError, ValueError) as error:
        warn(f"going on without the frame cache: {error}")
        return decoder
