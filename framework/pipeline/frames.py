"""Decoded frames in a memory-mapped file. Decoding is most of a pipeline's cost, and a crop reads only its rows."""

import contextlib
import dataclasses
import os
import shutil
import types
from pathlib import Path

import numpy as np
import xxhash

from framework.core.cache import cache_root, cached_folder, digest, folder_bytes
from framework.core.console import progress, warn
from framework.core.errors import DataError
from framework.core.lazy import Tensor, tf
from framework.core.mapping import mapped
from framework.core.schema import NonNegative
from framework.index.dataset import DatasetIndex
from framework.pipeline.decoding import Decoder

_ALIGNMENT = 64  # TensorFlow slices without copying only at such offsets


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheSettings:
    frames: bool = True
    """Keep decoded frames on disk when a run reads them more than once. This never changes a batch."""
    budget_gb: NonNegative = 20
    """For the frames of all sets together. The least recently used set goes first; what does not fit is decoded."""


class Frames:
    """Gives what the decoder gives, from the cache for the records that are in it."""

    def __init__(self, index: DatasetIndex, decoder: Decoder, folder: Path) -> None:
        self._index, self._decoder = index, decoder
        offsets = np.load(folder / "offsets.npy")
        self._complete = bool((offsets[index.kept, 0] >= 0).all())
        self._offsets, self._shapes = tf.constant(offsets), tf.constant(index.shapes)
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


def cached_frames(index: DatasetIndex, settings: CacheSettings, worth_building: bool) -> Decoder | Frames:
    decoder = Decoder(index)
    if not settings.frames:
        return decoder
    wanted = np.flatnonzero((index.in_split("train") | index.in_split("val")) & index.kept & index.readable)
    pixel_bytes = [field.channels * np.dtype(field.dtype).itemsize for field in index.fields]
    sizes = (index.shapes[wanted].astype(np.int64).prod(-1) * pixel_bytes + _ALIGNMENT).sum(1)
    fits = sizes.cumsum() <= settings.budget_gb * 1e9
    wanted, needed = wanted[fits], int(sizes[fits].sum())
    key = digest(index.read.key, xxhash.xxh3_64_hexdigest(wanted.data), tf.__version__)
    exists = (cache_root() / "frames" / key).is_dir()
    if not (len(wanted) and (exists or worth_building)):
        return decoder

    def fill(folder: Path) -> None:
        _make_room(folder.parent, needed, settings.budget_gb * 1e9)
        _write(folder, index, decoder, wanted)

    try:
        folder = cached_folder("frames", key, fill)
        os.utime(folder)
        return Frames(index, decoder, folder)
    except (DataError, OSError, ValueError, tf.errors.OpError) as error:
        warn(f"going on without the frame cache: {error}")
        return decoder


def _make_room(shelf: Path, needed: int, budget: float) -> None:
    sets = sorted((path for path in shelf.glob("[!.]*")), key=lambda path: path.stat().st_mtime)
    while sets and sum(map(folder_bytes, sets)) + needed > budget:
        shutil.rmtree(sets.pop(0), ignore_errors=True)  # a run that has it mapped keeps it until it ends
    if needed > shutil.disk_usage(shelf).free / 2:
        raise DataError(f"it would take {needed / 1e9:.1f} GB, over half of the free disk. Lower cache.budget_gb.")


def _write(folder: Path, index: DatasetIndex, decoder: Decoder, wanted: np.ndarray) -> None:
    """The frames come from the pipeline's own decoder, so they cannot differ from it."""
    decode = tf.autograph.experimental.do_not_convert(lambda record: (record, tuple(decoder(record))))
    dataset = tf.data.Dataset.from_tensor_slices(wanted.astype(np.int32)).map(decode, tf.data.AUTOTUNE)
    offsets = np.full((len(index), len(index.fields)), -1, np.int64)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / str(slot)).open("wb")) for slot in range(len(index.fields))]
        # A record that fails here stays out of the cache, and fails by name when a step reaches it.
        for record, arrays in progress("cache", dataset.ignore_errors().as_numpy_iterator(), total=len(wanted)):
            if [array.shape[:2] for array in arrays] == list(map(tuple, index.shapes[record])):
                for slot, (file, array) in enumerate(zip(files, arrays, strict=True)):
                    offsets[record, slot] = file.tell() // array.itemsize
                    file.write(array.data)
                    file.write(bytes(-file.tell() % _ALIGNMENT))
    np.save(folder / "offsets.npy", offsets)
