"""The guard outlives a recompile, and a skipped batch costs that batch alone."""

from pathlib import Path

import numpy as np
import pytest

from framework import guard
from framework.core.errors import ConfigError, InterlockError
from framework.core.lazy import keras, tf
from tests.guard.models import L, state_of, table

X, Y = table()
SIGNATURE = (tf.TensorSpec([4, 3]), tf.TensorSpec([4, 1]))
SKIP = {"on_fault": "skip", "shuffle": False, "verbose": 0}


def linear(**options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([3]), L.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def batch(index):
    return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]


class Batches(keras.utils.PyDataset):
    def __init__(self, unreadable=(), **options):
        super().__init__(**options)
        self.unreadable = unreadable

    def __len__(self):
        return 6

    def __getitem__(self, index):
        if index in self.unreadable:
            raise OSError("cannot identify image file")
        return batch(index)


def epochs_of(*spoilt):
    """Two batches an epoch. Each argument lists those that are NaN in one epoch."""
    plans = iter(spoilt)

    def read():
        bad = next(plans)
        for index in range(2):
            x, y = batch(index)
            yield x * np.float32(np.nan if index in bad else 1), y

    return tf.data.Dataset.from_generator(read, output_signature=SIGNATURE)


@pytest.mark.parametrize("hook", ["on_train_begin", "on_epoch_end", "on_train_batch_begin", "on_test_begin"])
def test_a_fault_after_a_recompile_is_undone_in_the_new_optimizer(hook):
    model, calls = linear(), []

    def recompile(*_, **__):
        calls.append(hook)
        if len(calls) == 1:
            model.compile("adam", "mae")

    callback = keras.callbacks.LambdaCallback(**{hook: recompile})
    with pytest.raises(InterlockError) as caught:
        guard.fit(model, epochs_of([], [1]), epochs=2, validation_data=batch(0), callbacks=[callback], shuffle=False)
    assert (caught.value.document["step"], caught.value.document["cause"]) == (4, "record")
    assert all(np.isfinite(values).all() for values in state_of(model))
    steps = int(model.optimizer.iterations)
    model.train_on_batch(*batch(0))  # by the new function, and no longer guarded
    assert int(model.optimizer.iterations) == steps + 1
    assert np.isnan(model.train_on_batch(X * np.nan, Y))


def test_validation_stays_guarded_after_a_recompile():
    model = linear()
    callbacks = keras.callbacks.CallbackList(
        [keras.callbacks.LambdaCallback(on_test_batch_end=lambda *_, **__: model.compile("sgd", "mae"))], model=model
    )
    model.history = keras.callbacks.History()
    with pytest.raises(InterlockError, match="in the validation after step 1"):
        guard.fit(model, *batch(0), validation_data=epochs_of([1]), callbacks=callbacks)
    assert len(callbacks.callbacks) == 1


def test_a_healthy_fit_that_recompiles_and_wraps_the_step_equals_kerass(capsys):
    def trained(fit):
        model = linear()

        def change(epoch, logs):
            if epoch == 1:
                model.compile("adam", lambda y, p: 1e4 * (y - p) ** 2)
                model.make_train_function()
            inner = model.train_function
            model.train_function = lambda batches: inner(batches)

        callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=change)]
        return fit(model, X, Y, 4, 3, 0, callbacks, shuffle=False).history, state_of(model)

    assert trained(guard.fit) == trained(keras.Model.fit)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{}, {"workers": 2}, pytest.param({"workers": 2, "use_multiprocessing": True}, marks=pytest.mark.slow)],
    ids=["alone", "threads", "processes"],
)
def test_a_pydataset_loses_only_the_batches_that_raise(options):
    model, without, rest = linear(), linear(), np.r_[4:12, 16:24]
    bad = Batches([0, 3], **options), Batches([0, 3], **options)
    history = guard.fit(model, bad[0], validation_data=bad[1], epochs=2, **SKIP)
    kept = X[rest], Y[rest]
    expected = without.fit(*kept, 4, 2, 0, validation_data=kept, shuffle=False)
    assert history.history == expected.history and state_of(model) == state_of(without)
    assert len(history.incidents) == 8
    incident = history.incidents[1]
    assert "batch 3 of Batches" in incident["summary"] and __file__ in incident["line"]


def test_a_pydataset_without_a_readable_batch_is_refused():
    with pytest.raises(InterlockError, match="none of the first 6 batches can be read"):
        guard.fit(linear(), Batches(range(6)), **SKIP)


@pytest.mark.parametrize("kind", ["generator", "repeated", "validation"])
def test_a_generator_that_raised_cannot_be_skipped_past(kind):
    def read():
        yield from map(batch, range(3))
        raise OSError("cannot identify image file")

    repeated = tf.data.Dataset.from_generator(read, output_signature=SIGNATURE).repeat()
    data = {
        "generator": {"x": read()},
        "repeated": {"x": repeated, "steps_per_epoch": 6},
        "validation": {"x": X, "y": Y, "validation_data": read()},
    }
    with pytest.raises(InterlockError, match="A generator ends when it raises"):
        guard.fit(linear(), **data[kind], **SKIP)


def test_a_stream_goes_on_after_a_stage_raised_but_not_after_a_damaged_file():
    def checked(index, pair):
        with tf.control_dependencies([tf.debugging.assert_none_equal(index, tf.constant(2, tf.int64))]):
            return tf.identity(pair[0]), pair[1]

    model = linear()
    stream = tf.data.Dataset.from_generator(lambda: map(batch, range(6)), output_signature=SIGNATURE)
    guard.fit(model, stream.enumerate().map(checked), epochs=2, **SKIP)
    assert int(model.optimizer.iterations) == 10
    with tf.io.TFRecordWriter("a.tfrecord") as writer:
        for text in (b"first", b"second", b"third"):
            writer.write(text)
    with Path("a.tfrecord").open("r+b") as file:
        file.seek(34)
        file.write(b"?")
    with pytest.raises(InterlockError, match="rest of a damaged file"):
        guard.fit(model, tf.data.TFRecordDataset("a.tfrecord").map(lambda _: batch(0)), **SKIP)


def test_scores_over_no_batches_or_fewer_than_before_are_nan_and_never_the_best():
    stop = keras.callbacks.EarlyStopping(patience=9)
    training, validation = epochs_of([], [], [], [0, 1], []), epochs_of([0, 1], [], [], [1], [0, 1])
    model = linear(metrics=["mae"])
    history = guard.fit(model, training, validation_data=validation, epochs=5, callbacks=[stop], **SKIP).history
    assert np.isnan(history["loss"]).tolist() == [False, False, False, True, False]
    for name in ("val_loss", "val_mae"):
        assert np.isnan(history[name]).tolist() == [True, False, False, True, True]
    assert (stop.best_epoch, stop.best) == (2, history["val_loss"][2])


IMAGE, SMALL = np.full((8, 8, 3), 200), np.zeros((8, 8, 1), np.float32)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int64", "float16", "float64"])
@pytest.mark.parametrize(
    "shape",
    [
        lambda image: {"image": image, "mask": SMALL},
        lambda image: {"scan": image[..., 0], "mask": SMALL},
        lambda image: {"left": SMALL, "right": image[..., 0]},
        lambda image: {"inputs": {"a": SMALL, "b": image}, "targets": {"c": SMALL + 7}},
        lambda image: ((SMALL, image), SMALL + 7),
        lambda image: (7, (image, SMALL)),
    ],
    ids=["dict", "grey", "pair", "nested", "tuple", "numbered"],
)
def test_a_range_holds_every_image_of_any_dtype_and_no_label(shape, dtype):
    def read(pixels):
        return list(guard.dataset(tf.data.Dataset.from_tensors(shape(pixels.astype(dtype))), "read", range=(0, 1)))

    assert len(read(IMAGE // 200)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="is 200, outside"):
        read(IMAGE)


def test_a_boolean_image_does_not_hand_its_range_to_the_label():
    assert len(list(guard.dataset(tf.data.Dataset.from_tensors((IMAGE > 0, 7)), "read", range=(0, 1)))) == 1


def test_incidents_never_take_the_place_of_a_users_file():
    Path("notes").write_text("mine")
    with pytest.raises(ConfigError, match="notes would be lost"):
        guard.fit(linear(), X, Y, folder="notes")
    theirs = Path("out/incidents/1/incident.json")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    with pytest.raises(InterlockError, match="1-2"):
        guard.fit(linear(), X * np.nan, Y, folder="out", verbose=0)
    assert theirs.read_text() == Path("notes").read_text() == "mine"
