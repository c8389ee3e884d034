import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework import guard
from framework.core.lazy import keras, tf
from framework.guard.culprits import find_culprits
from framework.guard.watching import seeing_ops
from tests.guard.models import VICTIM, Block, L, Masked, network, root, state_of, table


def test_a_healthy_batch_has_no_cause_and_changes_nothing():
    model = network(keras.Input([3]), Masked())
    model.optimizer.build(model.trainable_weights)
    before = state_of(model)
    assert guard.diagnose(model, table()).cause is None and state_of(model) == before


@pytest.mark.parametrize(
    ("layers", "layer", "op"),
    [
        (lambda: [Block()], "block", "Log"),
        (lambda: [Masked(), root()], "root", "Sqrt"),
        (lambda: [keras.Sequential([L.Identity(), root()])], "root", "Sqrt"),
        (lambda: [L.Lambda(tf.function(lambda x: tf.asin(x + 0.1)), name="traced")], "traced", "Asin"),
        (lambda: [L.BatchNormalization(), L.Lambda(lambda x: tf.sqrt(2 - x), name="late")], "late", "Sqrt"),
    ],
    ids=["between_sublayers", "after_harmless_nan", "nested", "in_a_function", "after_batch_norm"],
)
def test_the_layer_whose_own_op_failed_is_named(layers, layer, op):
    verdict = guard.diagnose(network(*layers()), table(0.99))
    assert (verdict.cause, verdict.details["layer"], verdict.details["op"]) == ("layer", layer, op)
    assert verdict.examples == [VICTIM]


def test_an_op_between_layers_is_named_in_a_model_that_was_never_compiled():
    x = keras.Input([3])
    model = keras.Model(x, L.Dense(1)(keras.ops.log(0.9 - x)))
    verdict = guard.diagnose(model, table(0.99)[0])
    assert verdict.details["layer"].startswith("log") and verdict.examples == [VICTIM]


def test_the_unused_side_of_a_where_is_a_fault_of_the_gradient():
    trap = L.Lambda(lambda x: tf.where(x < 0.9, (0.9 - x) ** 0.5, 0), name="trap")
    model = keras.Sequential([L.Dense(3, kernel_initializer="identity"), trap, L.Dense(1)])
    verdict = guard.diagnose(model, table(0.99), loss=keras.losses.MeanSquaredError())
    assert (verdict.cause, verdict.details["layer"], verdict.examples) == ("gradient", "trap", [VICTIM])


def test_a_fault_in_every_example_names_none():
    x, y = table()
    verdict = guard.diagnose(network(root()), (x + 1, y))
    assert (verdict.details["layer"], verdict.examples) == ("root", [])


def test_an_assertion_reports_the_layer_that_made_the_nan():
    checker = L.Lambda(lambda x: tf.debugging.check_numerics(x, "mine"), name="checker")
    verdict = guard.diagnose(network(root(), L.Dense(3), checker), table(0.99))
    assert (verdict.details["layer"], verdict.details["exception"]) == ("root", "InvalidArgumentError")
    assert verdict.examples == [VICTIM] and "mine" in verdict.summary and "check_numerics" in verdict.traceback


def test_an_exception_has_its_type_and_the_users_line():
    def picky(x):
        if tf.executing_eagerly() and x.numpy().max() > 0.9:
            raise OverflowError("too bright")
        return x

    verdict = guard.diagnose(network(L.Lambda(picky, name="picky")), table(0.99))
    line = f"{__file__}:{picky.__code__.co_firstlineno + 2}"
    assert verdict.details == {"layer": "picky", "exception": "OverflowError", "line": line}
    assert verdict.examples == [VICTIM] and "too bright" in str(verdict)


def test_a_label_beyond_the_classes_is_the_losss_fault_and_names_its_example():
    x, _ = table()
    model = keras.Sequential([L.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    verdict = guard.diagnose(model, (x, np.where(np.arange(24) == VICTIM, 2, 0)))
    assert (verdict.cause, verdict.examples) == ("loss", [VICTIM])


def test_weights_that_were_spoilt_earlier_blame_no_example():
    model = network(keras.Input([3]))
    model.layers[-1].bias.assign([np.nan])
    verdict = guard.diagnose(model, table())
    assert (verdict.cause, verdict.examples) == ("unknown", []) and "last/bias" in verdict.summary


def test_a_replay_draws_the_dropout_masks_that_xla_drew():
    def dropped():
        return keras.random.dropout(tf.ones(64), 0.5, seed=1)

    compiled = tf.function(dropped, jit_compile=True)()
    with seeing_ops(lambda *_: None, xla=True):
        assert np.array_equal(dropped(), compiled)
    assert not np.array_equal(dropped(), compiled)


@given(st.integers(2, 12).flatmap(lambda size: st.tuples(st.just(size), st.sets(st.integers(0, size - 1), min_size=1))))
def test_the_search_finds_exactly_the_examples_that_fail(case):
    size, guilty = case
    found = find_culprits(lambda rows: bool(guilty & set(rows)), size, list(range(size)), [], lambda: None)
    assert found == (sorted(guilty) if len(guilty) < size else [])


def test_a_fault_of_unseeded_draws_accuses_no_example():
    tf.random.set_seed(0)
    dice = L.Lambda(lambda x: x * tf.sqrt(tf.random.uniform([len(x), 1]) - 0.05), output_shape=(3,))
    model = keras.Sequential([keras.Input([3]), dice])
    verdicts = [guard.diagnose(model, table(count=12)[0]) for _ in range(12)]
    assert "unknown" in [one.cause for one in verdicts] and not any(one.examples for one in verdicts)


def test_inputs_without_labels_are_no_fault_of_a_compiled_model():
    assert guard.diagnose(network(), table()[0]).cause is None


def test_a_float16_average_that_training_gets_right_is_not_blamed():
    x = np.full((2, 300, 300, 1), 4, np.float32)
    x[1] = 9
    half = {"dtype": "mixed_float16"}
    model = keras.Sequential(
        [L.GlobalAveragePooling2D(**half), L.Lambda(lambda x: tf.sqrt(5 - x), name="root", **half)]
    )
    verdict = guard.diagnose(model, x)
    assert (verdict.details["layer"], verdict.examples) == ("root", [1])
