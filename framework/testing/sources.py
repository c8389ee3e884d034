"""What every source owes the pipeline."""

import numpy as np

from framework.core.lazy import tf
from framework.index.dataset import DatasetIndex
from framework.pipeline.decoding import Decoder
from framework.sources import Source
from framework.sources.remote import local_copy


def assert_source_contract(source: Source, samples: int = 20) -> None:
    """Names are unique, the order is stable, and any record reads alike in Python and in the pipeline, in any order."""
    reader = local_copy(source).resolve().underlying()
    names = [record.name for record in reader.records()]
    if names != [record.name for record in reader.records()]:
        raise AssertionError("the records come in another order the second time")
    if len(set(names)) < len(names):
        raise AssertionError("two records have one name")
    index = DatasetIndex(source)
    if problems := index.catalog.notes["problems"]:
        record, _, message = problems[0]
        raise AssertionError(f"{index.names[record]} cannot be read: {message}")
    decode = tf.function(Decoder(index).__call__, autograph=False)
    for record in np.random.RandomState(0).permutation(len(index))[:samples].tolist():
        for field, loaded, decoded in zip(index.fields, index.read(record), decode(tf.constant(record)), strict=True):
            if not np.array_equal(loaded, decoded, equal_nan=True):
                raise AssertionError(f"{field.name} of {index.names[record]} differs from one reading to the next")
