from pathlib import Path

import numpy as np
import pytest

from framework import guard
from framework.core.errors import InterlockError
from framework.core.lazy import keras, tf
from framework.guard.outliers import PastStep, outlier_among
from tests.guard.models import VICTIM, Adversaries, L, network, root, state_of, table
from tests.support import read

IN_ORDER = {"batch_size": 4, "shuffle": False, "verbose": 0}


def halt(model, *data, **options):
    with pytest.raises(InterlockError) as caught:
        guard.fit(model, *data, folder="out", **options)
    incident = caught.value.document
    assert incident["summary"] in str(caught.value)
    assert read(f"out/incidents/{incident['step']}/incident.json")["summary"] == incident["summary"]
    return incident


def test_a_healthy_fit_reaches_the_same_weights_and_history_as_keras(capsys):
    def trained(fit):
        keras.utils.set_random_seed(0)
        inputs = {name: keras.Input([3], name=name) for name in "ab"}
        model = keras.Model(inputs, L.Dense(1)(L.Dropout(0.3)(L.BatchNormalization()(inputs["a"]) + inputs["b"])))
        model.compile("adam", "mse", metrics=["mae"])
        (x, y), slower = table(), keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        options = {"sample_weight": y[:, 0], "validation_split": 0.2, "callbacks": [slower], "verbose": 0}
        return fit(model, {"a": x, "b": -x}, y, 4, 3, **options).history, state_of(model)

    assert trained(guard.fit) == trained(keras.Model.fit)
    assert not capsys.readouterr().err and not Path("outputs").exists()


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"jit_compile": True}, marks=pytest.mark.slow), {"run_eagerly": True}],
    ids=["graph", "xla", "eager"],
)
def test_a_fault_leaves_the_state_of_a_run_that_stopped_one_step_earlier(options):
    (x, y), model = table(0.99), network(root(), **options)
    incident = halt(model, x, y, **IN_ORDER)
    assert [incident[key] for key in ("step", "cause", "layer", "op")] == [4, "layer", "root", "Sqrt"]
    assert (incident["examples"], incident["rows"]) == ([1], [VICTIM]) and "models.py:" in incident["line"]
    assert np.array_equal(np.load("out/incidents/4/batch.npz")["x"], x[12:16])
    earlier = network(root(), **options)
    earlier.fit(x[:12], y[:12], **IN_ORDER)
    assert state_of(model) == state_of(earlier)


def test_a_fault_in_the_first_step_leaves_the_weights_that_building_gives():
    (x, y), model = table(0.99), network(root())
    incident = halt(model, x[VICTIM:], y[VICTIM:], **IN_ORDER | {"batch_size": 1})
    assert (incident["step"], incident["layer"], incident["examples"]) == (1, "root", [0])
    fresh = network(root())
    fresh.build([1, 3])
    fresh.optimizer.build(fresh.trainable_weights)
    assert state_of(model) == state_of(fresh)


def test_skipping_equals_training_without_that_batch():
    (x, y), model = table(np.nan), network(steps_per_execution=4)
    history = guard.fit(model, x, y, epochs=2, on_fault="skip", folder="out", **IN_ORDER)
    assert [(one["step"], one["cause"], one["position"]) for one in history.incidents] == [
        (step, "record", [1, 1]) for step in (4, 10)
    ]
    without, rest = network(), np.delete(np.arange(24), range(12, 16))
    assert history.history == without.fit(x[rest], y[rest], epochs=2, **IN_ORDER).history
    assert state_of(model) == state_of(without)


def test_skipping_gives_up_when_no_batch_passes():
    ds = guard.dataset(tf.data.Dataset.from_tensors(table(np.nan)).repeat(), "read")
    assert halt(network(), ds, steps_per_epoch=99, on_fault="skip", verbose=0)["step"] == 21


def test_an_own_train_step_with_two_optimizers_is_undone_whole():
    x, model = table(0.99)[0], Adversaries()
    incident = halt(model, x, **IN_ORDER)
    assert (incident["layer"], incident["rows"]) == ("root", [VICTIM])
    assert [int(optimizer.iterations) for optimizer in model.both] == [3, 3]
    assert np.isfinite(model.critic.weights[0].numpy()).all()


def test_a_nan_that_the_network_hides_is_a_fault_unless_it_looks_for_it():
    x, y = table(np.nan)
    assert halt(network(L.Lambda(lambda x: tf.where(x > 0, x, 0))), x, y, **IN_ORDER)["cause"] == "record"
    imputing = network(L.Lambda(lambda x: tf.where(tf.math.is_nan(x), 0.0, x)))
    assert guard.fit(imputing, x, y, **IN_ORDER).incidents == []


def test_a_guarded_stage_becomes_an_incident_with_its_file_and_picture():
    x = np.ones((8, 6, 6, 3), np.float32)
    x[5, 2, 3, 0] = 300
    ds = tf.data.Dataset.from_tensor_slices((x, np.ones(8), [f"it's <{n}>.png" for n in range(8)]))
    ds = guard.dataset(ds, "decode", range=(0, 255)).map(lambda x, y, _: (x, y)).batch(2)
    incident = halt(network(L.Flatten()), ds, verbose=0)
    assert [incident[key] for key in ("step", "stage", "element", "records")] == [3, "decode", 5, ["it's <5>.png"]]
    page = Path("out/incidents/3/incident.html").read_text()
    assert "data:image/jpeg" in page and "<5>" not in page


def test_an_exception_in_the_pipeline_has_its_type_line_and_traceback():
    def batches():
        yield from [table()] * 3
        raise KeyError("mine")

    ds = tf.data.Dataset.from_generator(batches, output_signature=(tf.TensorSpec([24, 3]), tf.TensorSpec([24, 1])))
    incident = halt(network(), ds, verbose=0)
    assert (incident["step"], incident["cause"], incident["exception"]) == (4, "stage", "KeyError")
    assert incident["line"] == f"{__file__}:{batches.__code__.co_firstlineno + 2}"
    assert 'raise KeyError("mine")' in Path("out/incidents/4/traceback.txt").read_text()


def test_a_fault_in_validation_names_its_row_and_never_divergence():
    incident = halt(network(root()), *table(), validation_data=table(0.99), **IN_ORDER)
    assert [incident[key] for key in ("phase", "step", "layer", "rows")] == ["evaluation", 6, "root", [VICTIM]]


@pytest.mark.parametrize("rate", [1.2, 1e3, 1e30])
def test_too_high_a_rate_is_divergence_and_cannot_be_skipped(rate):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([L.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    incident = halt(model, *table(), epochs=50, on_fault="skip", **IN_ORDER)
    assert (incident["cause"], incident["examples"]) == ("divergence", [])
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_weights_that_a_callback_spoilt_are_noticed_and_blame_no_layer():
    model = network(keras.Input([3]))
    spoil = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.layers[1].moving_mean.assign([np.nan] * 4))
    incident = halt(model, *table(), epochs=2, callbacks=[spoil], **IN_ORDER)
    assert (incident["step"], incident["cause"]) == (7, "unknown") and "moving_mean" in incident["summary"]


def test_a_fault_that_does_not_come_again_is_unknown():
    calls = []

    def flaky(x):
        calls.append(x)
        return x * np.float32(np.nan if len(calls) == 3 else 1)

    layer = L.Lambda(lambda x: tf.ensure_shape(tf.numpy_function(flaky, [x], tf.float32), x.shape), output_shape=(3,))
    incident = halt(network(layer), *table(), **IN_ORDER)
    assert (incident["step"], incident["cause"], incident["examples"]) == (3, "unknown", [])


def test_under_float16_overflow_is_routine_and_a_nan_gradient_is_not():
    def half(loss):
        scaling = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam())
        return network(L.Dense(3, dtype="mixed_float16"), loss=loss, optimizer=scaling)

    x, y = table()
    model = half(lambda y, p: 100 * (y - p) ** 2)
    assert guard.fit(model, x, y, **IN_ORDER).incidents == [] and float(model.optimizer.dynamic_scale) < 2**15
    y[VICTIM] = 0
    incident = halt(half(lambda y, p: tf.sqrt(y * p**2)), x, y, **IN_ORDER)
    assert (incident["cause"], incident["rows"], incident["variable"][-9:]) == ("gradient", [VICTIM], "last/bias")


@pytest.mark.slow
def test_replicas_are_undone_and_their_shares_explained():
    # Without collectives, whose keys would clash with those of other tests' strategies.
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()).scope():
        model = network(keras.Input([3]), root())
    incident = halt(model, *table(0.99), **IN_ORDER)
    assert (incident["layer"], incident["rows"], model.optimizer.iterations.numpy()) == ("root", [VICTIM], 3)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_an_aborted_collective_is_not_blamed_on_the_code_that_met_it():
    def aborted(truth, said):
        raise tf.errors.InvalidArgumentError(None, None, "Collective ops is aborted by: Shape mismatch")

    model = keras.Sequential([keras.Input([3]), L.Dense(1)])
    model.compile("sgd", aborted, run_eagerly=True)
    incident = halt(model, *table(), **IN_ORDER)
    assert incident["cause"] == "unknown" and "could not exchange" in incident["summary"]


def test_an_outlier_that_blows_training_up_is_named_and_the_rate_is_not_blamed():
    x, y = table()
    y[VICTIM] = 9999999
    keras.utils.set_random_seed(0)
    model = keras.Sequential([L.Dense(4), L.Dense(1)])
    model.compile("sgd", "mse")
    incident = halt(model, x, y, epochs=2, on_fault="skip", **IN_ORDER)
    assert [incident[key] for key in ("cause", "outlier_step", "field", "rows")] == ["record", 4, "y", [VICTIM]]


def test_an_outlier_is_named_although_the_next_epoch_brings_it_again():
    labels = [[1, 1e6], [0, 1], [1, 0], [1e6, 0]]
    steps = [PastStep(number, 1e9, {"y": np.array(y)}) for number, y in enumerate(labels, 1)]
    assert outlier_among(steps)[0].details == {"outlier_step": 1, "field": "y", "position": [1], "value": 1e6}


def test_nan_in_a_column_that_the_model_never_reads_is_no_fault():
    class Picks(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = L.Dense(1)

        def call(self, inputs):
            return self.dense(inputs["used"])

    (x, y), model = table(), Picks()
    model.compile("sgd", "mse")
    assert guard.fit(model, {"used": x, "note": table(np.nan)[0]}, y, **IN_ORDER).incidents == []


def test_code_that_cannot_be_traced_blames_no_example_and_cannot_be_skipped():
    incident = halt(network(), table()[0], np.ones((24, 2, 5)), on_fault="skip", **IN_ORDER)
    assert [incident[key] for key in ("step", "cause", "examples")] == [1, "loss", []]


def test_a_fit_that_skipped_every_batch_does_not_return():
    x, y = table()
    with pytest.raises(InterlockError, match="every batch was skipped"):
        guard.fit(network(), x[:8] * np.nan, y[:8], on_fault="skip", **IN_ORDER)


@pytest.mark.slow
def test_callbacks_see_the_same_run_under_float16_with_several_steps_per_execution():
    def trained(fit):
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.AdamW(use_ema=True))
        model, seen = network(L.Dense(3, dtype="mixed_float16"), optimizer=optimizer, steps_per_execution=4), []
        notes = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append((batch, dict(logs))))
        callbacks = [notes, keras.callbacks.ModelCheckpoint("m.keras"), keras.callbacks.ReduceLROnPlateau(patience=0)]
        fit(model, *table(count=26), 4, 3, validation_data=table(), callbacks=callbacks, verbose=0)
        return seen, state_of(model)

    assert trained(guard.fit) == trained(keras.Model.fit)


def test_code_that_runs_only_eagerly_is_not_laid_on_the_loss():
    incident = halt(network(L.Lambda(lambda x: x * x.numpy().max(), output_shape=(3,))), *table(), **IN_ORDER)
    assert (incident["cause"], incident["examples"]) == ("unknown", []) and "cannot be traced" in incident["summary"]
