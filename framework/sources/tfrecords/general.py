"""TFRecords with any keys: images with a label, a mask or a target image."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

from framework.core import images
from framework.core.console import say
from framework.core.errors import DataError, RecordError, join_truncated
from framework.core.lazy import Tensor, tf
from framework.core.paths import child, fold
from framework.core.schema import Auto, decided
from framework.core.text import read_json_labels, read_lines
from framework.sources.base import Contents, NativeLoader, Payload, Record
from framework.sources.roles import in_input_order, is_answer, looks_like_mask, only
from framework.sources.shapes import class_label, has_channels_first
from framework.sources.tfrecords.messages import Features, parse_tensor
from framework.sources.tfrecords.od import CORNERS
from framework.sources.tfrecords.schema import Feature, encoding_of
from framework.sources.tfrecords.shards import ShardSource, required

_NOT_LABELS = ("height", "width", "depth", "channels", "shape", "format", "name", "path", "rows", "cols")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tfrecord(ShardSource):
    """Shards of `tf.train.Example`, plain, GZIP or ZLIB, as written by hand or by TFDS."""

    inputs: tuple[str, ...] | Auto = "auto"
    """The keys of the input images."""
    target: str = "auto"
    """The key of the label, mask or target image."""
    task: Literal["classification", "segmentation", "regression"] | Auto = "auto"
    """Told from the target."""
    features: dict[str, Feature] = dataclasses.field(default_factory=dict)
    """By key, how a picture is stored: `encoding`, `dtype` and `shape`. What is left out is inferred."""

    def resolve(self) -> Self:
        samples = self.samples()
        keys = sorted({key for sample in samples for key in sample})
        if CORNERS[0] in keys and self.target == "auto":
            raise DataError(f"{self.root} holds boxes in the Object Detection API's layout.", "Use data=od_tfrecord")
        pictures = [key for key in keys if key in self.features or encoding_of(key, samples)]
        target = self._target_among(keys, pictures) if self.target == "auto" else self.target
        inputs = in_input_order(set(pictures) - {target}) if self.inputs == "auto" else self.inputs
        if not inputs:
            raise DataError(
                f"none of the keys of {self.root} holds an image: {join_truncated(keys, 20)}.",
                "Name it in data.inputs=[KEY]",
            )
        classifies = self.task == "classification" or (self.task == "auto" and target not in pictures)
        features = {key: self._feature(key, samples) for key in (*inputs, *([] if classifies else [target]))}
        task: Any = "classification" if classifies else self.task
        if task == "auto":
            task = (
                "segmentation"
                if "mask" in fold(target) or _holds_masks(features[target], target, samples)
                else "regression"
            )
        stored = (
            f"{key} ({' '.join(word for word in (how.encoding, how.dtype) if word != 'auto')})"
            for key, how in features.items()
            if key != target
        )
        say(f"data: {task} from {', '.join(stored)} to {target}.")
        return dataclasses.replace(super().resolve(), inputs=inputs, target=target, task=task, features=features)

    def contents(self) -> Contents:
        return Contents(decided(self.task), inputs=decided(self.inputs), classes=self._class_names())

    def labels(self, features: Features) -> dict[str, Any]:
        if self.task != "classification":
            return {}
        values: Any = required(features, self.target)
        with contextlib.suppress(RecordError):
            values = parse_tensor(values[0]) if isinstance(values, list) and values else values
        return {"label": class_label(values)}

    def load(self, record: Record) -> Sequence[Payload]:
        features = self.features_of(record)
        return [how.read(features, key) for key, how in self.features.items()]

    def native_loader(self) -> NativeLoader | None:
        sample = self.samples(1)[0]
        for key, how in self.features.items():
            if how.encoding != "image" and not _is_stored_as_read(how, key, sample):
                return None
        wanted = {
            key: tf.io.FixedLenSequenceFeature([], how.dtype, allow_missing=True)
            if how.encoding == "list"
            else tf.io.FixedLenFeature([], tf.string)
            for key, how in self.features.items()
        }

        def load(files: Tensor, row: Tensor) -> dict[str, Tensor]:
            values = self.read_natively(files[0], row, wanted)
            return {
                field: _unpacked(values[key], how)
                for field, (key, how) in zip(fields, self.features.items(), strict=True)
            }

        fields = self.contents().fields
        return load

    def _target_among(self, keys: list[str], pictures: list[str]) -> str:
        free = [
            key
            for key in keys
            if (self.inputs == "auto" or key not in self.inputs) and not fold(key).endswith(_NOT_LABELS)
        ]
        answers = list(filter(is_answer, free))
        candidates = [key for key in answers if key in pictures] or [
            key for key in answers if key.endswith("label") and "coarse" not in key
        ]
        return only(
            candidates or answers or [key for key in free if key not in pictures], keys, "labels or targets", "target"
        )

    def _feature(self, key: str, samples: list[Features]) -> Feature:
        """One bad record is the scan's to name. When all fail, the schema is wrong."""
        failures = []
        for start, sample in enumerate(samples):
            try:
                feature = self.features.get(key, Feature()).settled(key, samples[start:])
                feature.read(sample, key)
                return feature
            except RecordError as error:
                failures.append(error)
        advice = f"Declare it, as in 'data.features.{key}={{dtype:uint8,shape:[HEIGHT,WIDTH,CHANNELS]}}'"
        raise DataError(
            f"in the first record of {self.root}, {failures[0]}.", advice if key in samples[0] else "Correct the key."
        )

    def _class_names(self) -> tuple[str, ...]:
        """From `labels.txt`, or from where TFDS keeps them."""
        if self.task != "classification":
            return ()
        folder = next(iter(self.files())).parent
        if listing := child(folder, f"{self.target}.labels.txt", "labels.txt", "classes.txt"):
            return tuple(read_lines(listing))
        with contextlib.suppress(KeyError, TypeError):
            if described := child(folder, "features.json"):
                return tuple(
                    read_json_labels(described)["featuresDict"]["features"][self.target]["classLabel"]["names"]
                )
        return ()


def _holds_masks(feature: Feature, key: str, samples: list[Features]) -> bool:
    arrays = []
    for sample in samples:
        with contextlib.suppress(RecordError):
            payload = feature.read(sample, key)
            arrays.append(images.decode(payload, as_mask=True) if isinstance(payload, bytes) else payload)
    return looks_like_mask(arrays)


def _is_stored_as_read(how: Feature, key: str, sample: Features) -> bool:
    """Channels-first pixels need turning, which only the Python path does."""
    try:
        pixels = how.read(sample, key)
    except RecordError:
        return False
    declared_first = how.shape != "auto" and has_channels_first(how.shape)
    return not isinstance(pixels, bytes) and pixels.flags.c_contiguous and not declared_first


def _unpacked(values: Tensor, how: Feature) -> Tensor:
    if how.encoding == "tensor":
        return tf.io.parse_tensor(values, how.dtype)
    if how.encoding == "base64":
        values = tf.io.decode_base64(tf.strings.regex_replace(tf.strings.regex_replace(values, r"\+", "-"), "/", "_"))
    return tf.io.decode_raw(values, how.dtype) if how.encoding in ("raw", "base64") else values
