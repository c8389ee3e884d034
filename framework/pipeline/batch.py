"""A batch as it leaves the pipeline: what the model needs, and what it takes to verify and explain it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict, TypeVar, cast

import numpy as np
import xxhash

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.core.ranges import Range
from framework.fields import Field
from framework.pipeline.guards import within
from framework.pipeline.stage_runner import Provenance

_SUMMARY = ("records", "hash", "pixels", "class_counts", "weight")
Inputs = TypeVar("Inputs", bound=Mapping[str, Any])


class BatchTensors(TypedDict):
    """Each has a row per example. Beside these lie the labels, as their fields pack them."""

    image: Tensor  # float32, in the model's range
    targets: NotRequired[dict[str, Tensor]]  # the task's
    weight: Tensor  # 0 for a slot that is blank because its record is quarantined
    device_weight: NotRequired[Tensor]  # its copy on a GPU, since the host reads it too
    records: Tensor  # the example's own, then those mixed into it, then -1
    is_valid: Tensor
    lost: Tensor  # objects, per stage
    lost_points: Tensor  # keypoints, per stage
    class_counts: Tensor
    pixels: Tensor  # the least, the mean and the greatest
    hash: Tensor


def pack(example: Example, provenance: Provenance, record_slots: int) -> dict[str, Any]:
    """All of one example but its pixels, in fixed shapes. `add_batch_stats` finishes the batch."""
    counts = (field.class_counts(example) for field in example.fields)
    records = (
        provenance.records
        if record_slots == 1
        else tf.concat([provenance.records, tf.fill([record_slots], -1)], 0)[:record_slots]
    )
    return {
        **{key: values for field in example.fields for key, values in field.pack(example).items()},
        "class_counts": next((field_counts for field_counts in counts if field_counts is not None), tf.zeros([0])),
        "records": tf.ensure_shape(records, [record_slots]),
        "is_valid": provenance.is_valid,
        "lost": provenance.lost,
        "lost_points": provenance.lost_points,
    }


def add_batch_stats(batch: dict[str, Any], bounds: Range, fields: Sequence[Field]) -> dict[str, Any]:
    """Add each example's hash, statistics and last range check. Per batch, these cost a few ops and not a few each."""
    labels = [tf.fingerprint(batch[key]) for field in fields for key in field.keys if key in batch]
    batch = batch | {
        "hash": tf.concat([batch["hash"] if "hash" in batch else tf.fingerprint(batch["image"]), *labels], 1)
    }
    if "image" not in batch:  # it is compact, and bytes cannot be out of range
        return batch
    pixels = pixel_stats(batch["image"])
    return batch | {"pixels": pixels, "is_valid": batch["is_valid"] & within(pixels[:, 0], pixels[:, 2], bounds)}


def pixel_stats(images: Tensor) -> Tensor:
    pixels = tf.reshape(images, [tf.shape(images)[0], -1])
    return tf.stack([tf.reduce_min(pixels, 1), tf.reduce_mean(pixels, 1), tf.reduce_max(pixels, 1)], 1)


@dataclasses.dataclass(frozen=True)
class Batch:
    tensors: BatchTensors
    share: "Batch | None" = None  # with several workers, the part whose pixels this one has
    made_at: float | None = None  # for one that was then uploaded: when the pipeline had it ready

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.by_name[name])

    def __len__(self) -> int:
        return int(self.tensors["records"].shape[0])

    @property
    def by_name(self) -> Mapping[str, Tensor]:
        """The tensors, with the labels among them."""
        return self.tensors

    @property
    def is_valid(self) -> np.ndarray:
        return self["is_valid"]

    @property
    def weight(self) -> np.ndarray:
        return self["weight"]

    @property
    def lost(self) -> np.ndarray:
        return self["lost"]

    @property
    def lost_points(self) -> np.ndarray:
        return self["lost_points"]

    @property
    def pixels(self) -> np.ndarray:
        return self["pixels"]

    @property
    def class_counts(self) -> np.ndarray:
        return self["class_counts"]

    @property
    def records(self) -> list[int]:
        return list(self["records"][:, 0].tolist())

    def with_pixel_stats(self, parts: Sequence[np.ndarray]) -> "Batch":
        """With the host's copy of the statistics that devices have made, if any."""
        if not parts:
            return self
        return dataclasses.replace(self, tensors=self.tensors | {"pixels": np.concatenate(parts)})

    def summary(self) -> "Batch":
        """Without its pixels and labels, so that it is cheap to keep."""
        return Batch(cast(BatchTensors, {name: tensor for name, tensor in self.by_name.items() if name in _SUMMARY}))

    def records_in(self, slot: int) -> list[int]:
        """The slot's own record, and those mixed into it."""
        return [record for record in self["records"][slot].tolist() if record >= 0]

    @property
    def digest(self) -> str:
        """A hash of the examples' hashes in order, so it does not depend on how the batch was divided."""
        return xxhash.xxh3_64_hexdigest(self["hash"].tobytes())


def model_inputs(batch: Batch) -> dict[str, Any]:
    """A quarantined example is replaced by a valid one at weight 0. Zeros would skew batch norm's statistics."""
    inputs, weight = {name: batch.tensors[name] for name in ("image", "targets")}, batch["weight"]
    if not weight.all():
        inputs = take(inputs, np.where(weight > 0, np.arange(len(weight)), weight.argmax()))
    return {**inputs, "weight": batch.tensors.get("device_weight", batch.tensors["weight"])}


def take(inputs: Inputs, slots: np.ndarray) -> Inputs:
    return cast(Inputs, tf.nest.map_structure(lambda values: tf.gather(values, slots), inputs))
