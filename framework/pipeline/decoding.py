"""From a record's number to its pixels, in TensorFlow's own ops wherever those give what a viewer shows."""

import functools
import re
from collections.abc import Callable

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.index.catalog.catalog import Flag
from framework.index.dataset import DatasetIndex
from framework.index.pixels.image_specs import ImageSpec
from framework.io.shrinking import shrunk, shrunk_sizes

_SMALL_RECORD = 1 << 16  # values: beyond this, reading a record costs more than the call into Python


def is_read_failure(error: BaseException | None) -> bool:
    """Whether one of TensorFlow's own ops could not read a file. Reading in Python tries again by itself."""
    if isinstance(error, tf.errors.OpError):
        is_damaged = isinstance(error, tf.errors.InvalidArgumentError | tf.errors.DataLossError)
        return not is_damaged and bool(re.search(r"ReadFile|DatasetToSingleElement", error.message))
    return error is not None and is_read_failure(error.__cause__)


class Decoder:
    def __init__(self, index: DatasetIndex, side: int | None = None) -> None:
        """Frames are shrunk to about `side`."""
        self._side, self.shapes = side, shrunk_sizes(index.shapes, side)
        # Only Python can unpack files again, should the cache be cleared during a run.
        self._index, self._load = index, None if index.read.is_unpacked else index.native_loader()
        catalog, masks = index.catalog, index.masks
        self._foreign = catalog.flagged(Flag.FOREIGN) | index.read.bgr | (self._load is None)
        self._foreign |= masks is not None and (masks.snaps or masks.coding == "colour")
        for slot, field in enumerate(index.fields):
            stored, encoded = catalog.shapes[:, slot, 2], np.isnan(catalog.bounds[:, slot, 0])
            widened = encoded & (stored == 1) & (field.channels == 3)
            self._foreign |= index.readable & (stored != field.channels) & ~widened
            self._foreign |= encoded & (field.dtype not in ("uint8", "int32"))
            self._foreign |= len(catalog.notes["dtypes"][slot]) > 1 and field.dtype != "uint8"
            self._foreign |= field.role == "mask" and not encoded.all()  # a cast would hide NaN
        self._foreign |= (self.shapes != index.shapes).any((1, 2))
        # Without a scan, a record known to be unreadable can still come up; Python then says why it is.
        self._foreign |= ~index.readable & index.kept

    def __call__(self, record: Tensor) -> list[Tensor]:
        foreign = self._foreign[self._index.kept]
        if foreign.all() or not foreign.any():
            return self._in_python(record) if foreign.all() else self._natively(record)
        is_foreign = tf.gather(self._tables["foreign"], record)
        return list(
            tf.nest.flatten(tf.cond(is_foreign, lambda: self._in_python(record), lambda: self._natively(record)))
        )

    @property
    def reads_together(self) -> bool:
        """Whether the records are small arrays of one shape that only Python can read."""
        index = self._index
        if index.native_loader() is not None or not index.readable.any():
            return False
        first = index.readable.argmax()
        alike = (index.shapes == index.shapes[first]).all((1, 2)) | ~index.readable
        return bool(alike.all() and index.catalog.shapes[first].prod(1).sum() <= _SMALL_RECORD)

    def together(self, records: Tensor) -> list[Tensor]:
        """Several records' pixels, stacked, for one call into Python."""

        def read(indices: np.ndarray) -> list[np.ndarray]:
            return list(map(np.stack, zip(*map(self._read, indices.tolist()), strict=True)))

        return self._called(read, records)

    @functools.cached_property
    def _tables(self) -> dict[str, Tensor]:
        catalog = self._index.catalog
        with tf.init_scope():
            return {
                "foreign": tf.constant(self._foreign),
                "characters": tf.constant(catalog.paths.characters.tobytes()),
                "starts": tf.constant(np.concatenate([[0], catalog.paths.ends])),
                "file_ids": tf.constant(catalog.file_ids.clip(0)),
                "rows": tf.constant(catalog.rows),
                "shapes": tf.constant(catalog.shapes),
                "lengths": tf.constant(catalog.lengths.astype(np.int32)),
            }

    def _in_python(self, record: Tensor) -> list[Tensor]:
        return self._called(lambda number: self._read(int(number)), record)

    def _read(self, record: int) -> list[np.ndarray]:
        return [shrunk(pixels, self._side) for pixels in self._index.read(record)]

    def _called(self, read: Callable[[np.ndarray], list[np.ndarray]], records: Tensor) -> list[Tensor]:
        fields = self._index.fields

        def unwrapped(indices: np.ndarray) -> list[np.ndarray] | np.ndarray:
            arrays = read(indices)
            return arrays if len(arrays) > 1 else arrays[0]

        arrays = tf.numpy_function(unwrapped, [records], [field.dtype for field in fields], stateful=False)
        return [
            tf.ensure_shape(array, [*tf.convert_to_tensor(records).shape, None, None, field.channels])
            for array, field in zip(tf.nest.flatten(arrays), fields, strict=True)
        ]

    def _natively(self, record: Tensor) -> list[Tensor]:
        assert self._load is not None
        tables = self._tables
        file_ids = tf.gather(tables["file_ids"], record)
        starts, ends = tf.gather(tables["starts"], file_ids), tf.gather(tables["starts"], file_ids + 1)
        files = [
            tf.strings.substr(tables["characters"], a, b - a)
            for a, b in zip(tf.unstack(starts), tf.unstack(ends), strict=True)
        ]
        payloads, shapes = self._load(files, tf.gather(tables["rows"], record)), tf.gather(tables["shapes"], record)
        lengths, fields = tf.gather(tables["lengths"], record), self._index.fields
        return [_pixels(payloads[field.name], field, shapes[slot], lengths[slot]) for slot, field in enumerate(fields)]


def _pixels(payload: Tensor, field: ImageSpec, shape: Tensor, length: Tensor) -> Tensor:
    """A file that no longer has its indexed length or size fails here. Reading it in Python then says why."""
    if payload.dtype == tf.string:
        payload = tf.where(tf.equal(length, 0) | tf.equal(tf.strings.length(payload), length), payload, "")
        # This op reads PNG too, by content. The accurate transform is the one that Pillow uses.
        pixels = tf.io.decode_jpeg(payload, field.channels, dct_method="INTEGER_ACCURATE")
        pixels = tf.reshape(pixels, [shape[0], shape[1], field.channels])
    else:
        pixels = tf.reshape(payload, shape)
    return tf.ensure_shape(tf.cast(pixels, field.dtype), [None, None, field.channels])
