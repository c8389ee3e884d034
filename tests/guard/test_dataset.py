import collections

import numpy as np
import pytest

from framework import guard
from framework.core.errors import ConfigError
from framework.core.lazy import keras, tf

Pair = collections.namedtuple("Pair", "image label")


def images(count=10):
    return np.random.RandomState(0).uniform(0, 1, (count, 4, 4, 3)).astype(np.float32)


def refusal(ds):
    read = 0
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        for _ in ds:
            read += 1
    return read, caught.value.message


@pytest.mark.parametrize(
    "elements",
    [
        images(),
        (images(), np.arange(10) * 100),
        Pair(images(), np.arange(10)),
        {"image": images(), "boxes": tf.ragged.constant([[[9.0] * 4] * (n % 3) for n in range(10)], ragged_rank=1)},
        (["a.png"] * 10, tf.cast(images(), tf.bfloat16), np.ones(10, bool), tf.sparse.eye(10) * 7),
    ],
    ids=["bare", "labelled", "named", "ragged", "mixed"],
)
def test_valid_elements_pass_unchanged_and_labels_are_not_held_to_the_range(elements):
    plain = tf.data.Dataset.from_tensor_slices(elements)
    guarded = guard.dataset(plain, "read", range=(0, 1))
    assert guarded.element_spec == plain.element_spec and len(guarded) == 10
    assert list(map(repr, guarded.batch(4))) == list(map(repr, plain.batch(4)))
    assert guard.dataset(plain.repeat(), "read").cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize("seed", range(6))
def test_the_first_bad_element_is_named_with_its_field_value_and_file(seed):
    random, x = np.random.RandomState(seed), images()
    row, *position = (int(random.randint(side)) for side in x.shape)
    value, batch = [np.nan, -np.inf, 1.5][seed % 3], [None, 4][seed % 2]
    x[row, *position] = value
    ds = tf.data.Dataset.from_tensor_slices({"image": x, "path": [f"é/{n}.png" for n in range(10)]})
    read, message = refusal(guard.dataset(ds.batch(batch) if batch else ds, "decode", range=(0, 1)))
    element, index = (row // batch, [row % batch, *position]) if batch else (row, position)
    assert read == element
    assert f"after stage decode, element {element} (é/{row}.png) is bad: image{index} is {value:g}" in message


def test_ranges_can_be_given_by_field_and_encoded_files_are_no_names():
    ds = tf.data.Dataset.from_tensor_slices(({"a": images(), "raw": [b"\x89PNG\r\n"] * 10}, np.arange(10)))
    message = refusal(guard.dataset(ds, "labels", range={"a": (0, 1), "y": (0, 6)}))[1]
    assert "element 7 is bad: y is 7, outside the declared [0, 6]" in message
    with pytest.raises(ConfigError, match="no numeric field b"):
        guard.dataset(ds, "labels", range={"b": (0, 1)})
    with pytest.raises(ConfigError, match="low below high"):
        guard.dataset(ds, "labels", range=(1, 0))


def test_plain_fit_stops_at_the_stage_that_did_it():
    ds = guard.dataset(tf.data.Dataset.from_tensor_slices((np.arange(8.0)[:, None], np.ones(8))), "read")
    ds = guard.dataset(ds.map(lambda x, y: (1 / (x - 5), y)), "invert")
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"after stage invert, element 5 is bad: x\[0\] is inf"):
        model.fit(ds.batch(2), verbose=0)
