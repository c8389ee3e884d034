"""What every TFRecord source does, whatever its keys mean."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from framework.core.console import say
from framework.core.errors import DataError, RecordError, join_truncated, nearest
from framework.core.lazy import Tensor, tf
from framework.io.tfrecord_frames import is_tfrecord, read_at, read_frames, seekable
from framework.io.tfrecord_messages import Features, Values, parse_example
from framework.sources.base import Record
from framework.sources.formats.containers import ContainerSource
from framework.sources.layout.groups import groups_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardSource(ContainerSource):
    def labels(self, features: Features) -> dict[str, Any]:
        """The `Record` fields that one example gives. Raises RecordError."""
        raise NotImplementedError

    def is_container(self, path: Path) -> bool:
        return is_tfrecord(path)

    def records(self) -> Iterator[Record]:
        return self._read(seekable)

    def skim(self) -> Iterator[Record]:
        """A compressed shard is not unpacked for that."""
        return self._read(lambda path: path)

    def _read(self, locate: Callable[[Path], Path]) -> Iterator[Record]:
        self.ledger.use(*self.files())
        for path, split in self.files().items():
            plain, name, frame = locate(path), self.name_of(path), None
            for frame in read_frames(plain):
                try:
                    known = {"problem": frame.problem} if frame.problem else self._known(parse_example(frame.content))
                except RecordError as error:
                    known = {"problem": str(error)}
                yield dataclasses.replace(Record(f"{name}#{frame.number}", split, (str(plain),), frame.offset), **known)
            if frame is None:
                say(f"data: {name} is empty.")

    def _known(self, features: Features) -> dict[str, Any]:
        return self.labels(features) | {"related": groups_in(features, self.group_by)}

    def samples(self, wanted: int = 16) -> list[Features]:
        """The first valid examples, without unpacking anything."""
        found, failures = [], []
        for path in self.first_files():
            for frame in itertools.islice(read_frames(path), 2 * wanted):
                try:
                    if frame.problem:
                        raise RecordError(frame.problem)
                    found.append(parse_example(frame.content))
                except RecordError as error:
                    failures.append(self.unreadable(path, str(error)))
                if len(found) == wanted:
                    return found
        if found:
            return found
        if failures:
            raise failures[0]
        raise DataError(f"{self.root} is empty: it holds no records.", "Write it again, and close the writer.")

    @staticmethod
    def features_of(record: Record) -> Features:
        return parse_example(read_at(record.files[0], record.row))

    @staticmethod
    def read_natively(file: Tensor, offset: Tensor, wanted: dict[str, Any]) -> dict[str, Tensor]:
        shard = tf.raw_ops.TFRecordDatasetV2(filenames=file, compression_type="", buffer_size=0, byte_offsets=offset)
        kinds = {"output_types": [tf.string], "output_shapes": [[]]}
        (content,) = tf.raw_ops.DatasetToSingleElement(
            dataset=tf.raw_ops.TakeDataset(input_dataset=shard, count=1, **kinds), **kinds
        )
        return dict(tf.io.parse_single_example(content, wanted))


def required(features: Features, key: str) -> Values:
    if key not in features:
        guess = nearest(key, features)
        raise RecordError(
            f"it has no {key}{f' (the nearest is {guess})' if guess else ''}; "
            f"its keys are {join_truncated(sorted(features), 20)}"
        )
    return features[key]


def one_string(features: Features, key: str) -> bytes:
    values = required(features, key)
    if not isinstance(values, list) or len(values) != 1:
        raise RecordError(f"{key} should be one string of bytes, but holds {len(values):,} values")
    return values[0]


def one_number(features: Features, *keys: str) -> int | None:
    for key in keys:
        values = features.get(key, [])
        if not isinstance(values, list) and len(values) == 1 and 0 < values[0] < 2**31:
            return int(values[0])
    return None
