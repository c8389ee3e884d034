"""A batch as it leaves the pipeline: what the model needs, and what it takes to verify and explain it."""

import dataclasses
from typing import Any

import numpy as np
import xxhash

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range
from framework.pipeline.guards import within
from framework.pipeline.stage_runner import Provenance

_DENSE_LABELS = ("label", "mask", "target")


def pack(
    example: Example, provenance: Provenance, record_slots: int, size: tuple[int | None, int | None]
) -> dict[str, Tensor]:
    """Fixed shapes only. Boxes travel serialised, so there is no limit on their number."""
    image = tf.ensure_shape(tf.cast(example.image, tf.float32), [*size, None])
    content = {"image": image}
    for name in _DENSE_LABELS:
        if (values := getattr(example, name)) is not None:
            content[name] = values if name == "label" else tf.ensure_shape(values, [*size, None])
    if example.boxes is not None:
        content["boxes"] = tf.io.serialize_tensor(
            tf.concat([example.boxes, tf.cast(example.classes, tf.float32)[:, None]], 1)
        )
    if example.boxes is not None:
        content["class_counts"] = tf.reduce_sum(tf.one_hot(example.classes, len(example.class_names)), 0)
    records = (
        provenance.records
        if record_slots == 1
        else tf.concat([provenance.records, tf.fill([record_slots], -1)], 0)[:record_slots]
    )
    return {
        **content,
        "records": tf.ensure_shape(records, [record_slots]),
        "is_valid": provenance.is_valid,
        "lost": provenance.lost,
    }


def add_batch_stats(batch: dict[str, Any], bounds: Range, classes: int) -> dict[str, Any]:
    """Add each example's hash, statistics and last range check. Per batch, these cost a few ops and not a few each."""
    pixels = tf.reshape(batch["image"], [tf.shape(batch["image"])[0], -1])
    low, high = tf.reduce_min(pixels, 1), tf.reduce_max(pixels, 1)
    hashes = [tf.fingerprint(batch[name]) for name in ("image", *_DENSE_LABELS, "boxes") if name in batch]
    return batch | {
        "hash": tf.concat(hashes, 1),
        "pixels": tf.stack([low, tf.reduce_mean(pixels, 1), high], 1),
        "class_counts": batch["class_counts"] if "boxes" in batch else _class_counts(batch, classes),
        "is_valid": batch["is_valid"] & within(low, high, bounds),
    }


def unpack(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Only what another training loop would want, with ragged boxes."""
    plain = {name: batch[name] for name in ("image", *_DENSE_LABELS) if name in batch} | {
        "records": batch["records"][:, 0]
    }
    if "boxes" not in batch:
        return plain
    rows = [tf.reshape(tf.io.parse_tensor(boxes, tf.float32), [-1, 5]) for boxes in tf.unstack(batch["boxes"])]
    ragged = tf.RaggedTensor.from_row_lengths(
        tf.concat(rows, 0), [tf.shape(own, tf.int64)[0] for own in rows], validate=False
    )
    return plain | {
        "boxes": ragged.with_values(ragged.values[:, :4]),
        "classes": ragged.with_values(tf.cast(ragged.values[:, 4], tf.int32)),
    }


def _class_counts(batch: dict[str, Tensor], classes: int) -> Tensor:
    if "label" in batch:
        return batch["label"]
    return tf.reduce_sum(tf.one_hot(tf.squeeze(batch["mask"], -1), classes), [1, 2])


@dataclasses.dataclass(frozen=True)
class Batch:
    tensors: dict[str, Any]
    share: "Batch | None" = None  # with several workers, the part whose pixels this one has

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.tensors[name])

    def __len__(self) -> int:
        return int(self.tensors["records"].shape[0])

    @property
    def records(self) -> list[int]:
        return list(self["records"][:, 0].tolist())

    def records_in(self, slot: int) -> list[int]:
        """The slot's own record, and those mixed into it."""
        return [record for record in self["records"][slot].tolist() if record >= 0]

    @property
    def digest(self) -> str:
        """A hash of the examples' hashes in order, so it does not depend on how the batch was divided."""
        return xxhash.xxh3_64_hexdigest(self["hash"].tobytes())

    def example(self, slot: int, like: Example) -> Example:
        """One slot in NumPy. `like` gives the range, the class names, and each image's name and channels."""
        ends = np.cumsum([image.shape[-1] for image in like.images.values()])
        images = dict(zip(like.images, np.split(self["image"][slot], ends[:-1], -1), strict=True))
        example = like.replace(
            images=images, **{name: self[name][slot] for name in _DENSE_LABELS if name in self.tensors}
        )
        if "boxes" not in self.tensors:
            return example
        rows = self._box_rows(slot)
        return example.replace(boxes=rows[:, :4], classes=rows[:, 4].astype(np.int32))

    def arrays(self) -> dict[str, np.ndarray]:
        """For an `.npz` file. Boxes are padded to the longest list, with class -1."""
        arrays = {name: self[name] for name in ("image", *_DENSE_LABELS, "weight") if name in self.tensors}
        arrays["records"] = self["records"][:, 0]
        if self["records"].shape[1] > 1:
            arrays["mixed_records"] = self["records"][:, 1:]
        if "boxes" in self.tensors:
            rows = [self._box_rows(slot) for slot in range(len(self))]
            longest = max(map(len, rows))
            padded = np.stack([np.pad(row, [(0, longest - len(row)), (0, 0)], constant_values=-1) for row in rows])
            arrays |= {"boxes": padded[..., :4], "classes": padded[..., 4].astype(np.int32)}
            arrays["box_counts"] = np.array(list(map(len, rows)))
        return arrays

    def _box_rows(self, slot: int) -> np.ndarray:
        return np.asarray(tf.io.parse_tensor(self["boxes"][slot], tf.float32))
