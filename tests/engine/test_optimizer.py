from pathlib import Path

import numpy as np
import pytest

from framework.core.lazy import keras, tf
from framework.engine.network.network import FlatLayout
from framework.engine.train.muon import with_orthogonal_kernels
from framework.engine.train.optimizer import rate_at, update_rule
from framework.models import Model
from framework.plan.settings import OptimizerSettings
from framework.runs.run import Run
from tests.support import assert_same_run, building, read, slow, tiny

LION = "+optimizer.keras={_target_:keras.optimizers.Lion,weight_decay:0.1}"
DECAY = {
    "_target_": "keras.optimizers.schedules.ExponentialDecay",
    "initial_learning_rate": 0.1,
    "decay_steps": 1,
    "decay_rate": 0.5,
}


@pytest.mark.parametrize(
    "settings, reference",
    [
        ({"schedule": "cosine"}, lambda s: s.CosineDecay(0.1, 90, alpha=0.01)),
        ({"schedule": "exponential"}, lambda s: s.ExponentialDecay(0.1, 90, 0.01)),
        ({"schedule": "constant"}, lambda s: lambda step: 0.1),
        (
            {"schedule": "stepped", "milestones": ((0.8, 0.01), (0.5, 0.1))},
            lambda s: s.PiecewiseConstantDecay([39, 69], [0.1, 0.01, 0.001]),
        ),
    ],
)
def test_rates_rise_in_a_line_and_then_follow_kerass_schedules(settings, reference):
    settings = OptimizerSettings(learning_rate=0.1, warmup=0.1, **settings)
    rates, schedule = [rate_at(settings, step, 100) for step in range(1, 101)], reference(keras.optimizers.schedules)
    assert rates[:10] == pytest.approx(np.arange(1, 11) / 100)
    assert rates[10:] == pytest.approx([float(schedule(step)) for step in range(90)], rel=1e-4)


def variables():
    rng = np.random.RandomState(0)
    kernel = keras.Variable(rng.rand(4, 3).astype(np.float32) - 0.5, name="kernel")
    return [kernel, keras.Variable(rng.rand(3).astype(np.float32), name="bias")]


def both_ways(settings, reference):
    """Five updates by our rule, each after one that is thrown away, and five by Keras alone."""
    own, theirs = variables(), variables()
    layout = FlatLayout(own, {id(variable): variable.name for variable in own})
    weights = layout.read()
    rule, rates = update_rule(settings, layout), []
    slots = rule.first_slots(weights)
    for count, gradient in enumerate(np.random.RandomState(1).randn(5, 15).astype(np.float32), 1):
        rule.update(weights, tf.fill([15], np.nan), slots, tf.constant(9.0), float(count))
        weights, slots, rate = rule.update(weights, tf.constant(gradient), slots, tf.constant(0.1), float(count))
        reference.apply(layout.split(gradient), theirs)
        rates.append(float(rate))
    return weights.numpy(), np.concatenate([variable.numpy().ravel() for variable in theirs]), rates


@pytest.mark.parametrize("name", ["adamw", "sgd", "rmsprop"])
def test_our_update_rules_agree_with_keras(name):
    reference = {
        "adamw": keras.optimizers.AdamW(0.1, 0.05, 0.9, 0.99, 1e-8),
        "sgd": keras.optimizers.SGD(0.1, 0.9),
        "rmsprop": keras.optimizers.RMSprop(0.1, 0.99, 0.9, 1e-8),
    }[name]
    reference.exclude_from_weight_decay(var_names=["bias"])
    ours, theirs, _ = both_ways(OptimizerSettings(name=name, weight_decay=0.05 * (name == "adamw")), reference)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (1, 1, 4, 24), (5, 3)])
def test_muon_evens_out_a_kernels_singular_values_and_leaves_the_rest_to_adamw(shape):
    shapes = {"conv/kernel": shape, "conv/bias": (3,), "dw/kernel": (3, 3, 4, 1), "predict/kernel": (4, 3)}
    own = [keras.Variable(np.zeros(size, np.float32)) for size in shapes.values()]
    layout, rng = FlatLayout(own, dict(zip(map(id, own), shapes, strict=True))), np.random.RandomState(0)
    gradient = tf.constant(rng.randn(sum(layout.sizes)), tf.float32)

    def step(name, gradient):
        rule, weights = update_rule(OptimizerSettings(name=name), layout), layout.read()
        return layout.named(-rule.update(weights, gradient, rule.first_slots(weights), tf.constant(1.0), 1.0)[0])

    muons, adams = step("muon", gradient), step("adamw", gradient)
    left, _, right = np.linalg.svd(layout.named(gradient)["conv/kernel"].reshape(-1, shape[-1]), full_matrices=False)
    found = muons.pop("conv/kernel").reshape(-1, shape[-1]) / (0.2 * max(len(left), shape[-1]) ** 0.5)
    values = np.diag(left.T @ found @ right.T)
    np.testing.assert_allclose(found, left * values @ right, atol=1e-3)
    assert values.min() > 0.65 and values.max() < 1.25
    assert all(np.array_equal(muons[name], adams[name]) for name in muons)
    assert not step("muon", 0 * gradient)["conv/kernel"].any()


@pytest.mark.parametrize(
    "settings",
    [{"name": "muon"}, {"name": "sgd"}, {"keras": {"_target_": "keras.optimizers.Adam"}}],
    ids=["muon", "sgd", "keras"],
)
def test_each_layer_takes_the_share_of_its_step_that_its_group_has(settings):
    shares = {"stem/kernel": 0.1, "stage1/kernel": 0.5, "stage1_dw/kernel": 0.0, "predict/kernel": 1.0}
    kernels = [keras.Variable(np.ones((2, 3), np.float32)) for _ in shares]
    layout = FlatLayout(kernels, dict(zip(map(id, kernels), shares, strict=True)))
    weights, gradient = layout.read(), tf.constant(np.random.RandomState(0).randn(24), tf.float32)

    def step(model):
        rule = update_rule(OptimizerSettings(**settings), layout, model)
        return weights - rule.update(weights, gradient, rule.first_slots(weights), tf.constant(1.0), 1.0)[0]

    grouped = step(Model(rate_groups={"backbone": 0.1, "stage1_dw": 0, "stage": 0.5}))
    np.testing.assert_allclose(grouped, step(Model()) * layout.each(list(shares.values())), atol=1e-6)


def test_muon_takes_a_large_kernel_in_parts_that_keep_their_places():
    kernel = keras.Variable(np.zeros((3, 3, 512, 128), np.float32))
    layout = FlatLayout([kernel], {id(kernel): "kernel"})
    gradient = np.float32(np.random.RandomState(0).randn(4608, 128) * np.repeat([1, 1000], 64))
    step = with_orthogonal_kernels(layout.read(), gradient.ravel(), layout, Model().takes_muon)
    step = step.numpy().reshape(gradient.shape)
    for part in np.split(np.arange(128), 2):
        assert 0.13 < step[:, part].std() < 0.25
        assert np.corrcoef(step[:, part].ravel(), gradient[:, part].ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    "name, arguments",
    [
        *((name, {}) for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "Ftrl", "Lamb", "Muon", "Nadam")),
        ("ScheduleFreeAdamW", {}),
        ("Lion", {"weight_decay": 0.1, "clipnorm": 1.0}),
        ("Adam", {"amsgrad": True, "gradient_accumulation_steps": 2}),
    ],
)
def test_a_keras_optimizer_gives_kerass_own_weights_and_a_discarded_update_leaves_no_trace(name, arguments):
    settings = OptimizerSettings(keras={"_target_": f"keras.optimizers.{name}", **arguments})
    ours, theirs, _ = both_ways(settings, getattr(keras.optimizers, name)(0.1, **arguments))
    assert np.array_equal(ours, theirs)


def test_a_keras_schedule_replaces_ours():
    settings = OptimizerSettings(keras={"_target_": "keras.optimizers.SGD", "learning_rate": DECAY})
    reference = keras.optimizers.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))
    ours, theirs, rates = both_ways(settings, reference)
    assert np.array_equal(ours, theirs) and rates == pytest.approx([0.1 / 2**step for step in range(5)])


def test_a_plain_rate_of_a_keras_optimizer_is_the_peak_of_our_schedule():
    optimizer = building.plan(f"{LION} optimizer.keras.learning_rate=3e-4").optimizer
    assert optimizer.learning_rate == 3e-4 and "learning_rate" not in optimizer.keras


def test_the_gradient_is_clipped_to_its_norm_and_the_average_trails_the_weights():
    plain = "optimizer=sgd optimizer.momentum=0 optimizer.weight_decay=0 optimizer.clip_norm=0.01 optimizer.average=0.3"
    train_step, *batches = building.step_and_batches(f"{tiny('linear')} {plain}", 4)
    average = train_step.state.model.weights.numpy()
    for batch, decay in zip(batches, (2 / 11, 3 / 12, 0.3, 0.3), strict=True):
        before = train_step.state.model.weights.numpy()
        assert train_step.step(batch, 2.0).gradient_norm > 0.1
        weights = train_step.state.model.weights.numpy()
        assert np.linalg.norm(weights - before) == pytest.approx(0.02, rel=1e-3)
        average = decay * average + (1 - decay) * weights
        np.testing.assert_allclose(train_step.state.average, average, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["", slow(LION)])
def test_constraints_hold_in_the_trained_and_in_the_evaluated_weights(cli, optimizer):
    cli(f"train {tiny('linear')} +model.arguments.constraint=non_neg {optimizer} hydra.run.dir=run")
    for checkpoint in (Run("run").checkpoints.latest(), Run("run").best()):
        (kernel,) = (values for name, values in checkpoint.arrays.items() if name.endswith("kernel"))
        assert kernel.min() == 0 < kernel.max()


@pytest.mark.parametrize(
    "more",
    [
        "",
        slow("runtime.xla=true"),
        slow("runtime.strategy=mirrored"),
    ],
)
def test_a_run_with_a_keras_optimizer_and_schedule_resumes_and_reproduces_exactly(cli, more):
    schedule = ",".join(f"{key}:{value}" for key, value in DECAY.items())
    overrides = f"{tiny()} +optimizer.keras={{_target_:keras.optimizers.Nadam,learning_rate:{{{schedule}}}}} {more}"
    building.stopped(overrides)
    cli("resume run --trust")
    assert cli("reproduce run --out again --trust --json").json["identical"]
    assert_same_run("run", "again")
    assert [line["learning_rate"] for line in read("run/steps.jsonl")] == pytest.approx(0.1 / 2 ** np.arange(6))


@pytest.mark.parametrize(
    "settings",
    [
        "Adafactor",
        "Lion,gradient_accumulation_steps:2",
        "AdamW,use_ema:true,ema_momentum:0.5,ema_overwrite_frequency:2",
    ],
)
def test_a_keras_optimizer_goes_on_exactly_from_a_checkpoint_in_the_middle_of_its_cycle(settings):
    overrides = f"{tiny('linear')} +optimizer.keras={{_target_:keras.optimizers.{settings}}}"
    whole, *batches = building.step_and_batches(overrides, 6)
    resumed = building.train_step(overrides)
    for step, batch in enumerate(batches):
        if step == 3:
            middle = whole.arrays()
            resumed.restore(middle)
        for train_step in (whole, resumed) if step >= 3 else (whole,):
            assert train_step.step(batch, 0.01).updated
    np.testing.assert_equal(resumed.arrays(), whole.arrays())
    assert not np.array_equal(middle["model/net/last/kernel"], whole.arrays()["model/net/last/kernel"])


def test_a_fork_to_another_optimizer_keeps_the_weights_and_says_that_it_starts_afresh(capsys):
    before = building.train_step(f"{tiny()} seed=1").arrays()
    train_step = building.train_step(f"{tiny()} {LION} optimizer.momentum=0.5")
    train_step.restore(before)
    after, said = train_step.arrays(), capsys.readouterr().err
    assert all(np.array_equal(after[name], values) for name, values in before.items() if name.startswith("model/"))
    assert "starts afresh" in said and "no effect: optimizer.momentum" in said


@pytest.mark.parametrize(
    "settings, words",
    [
        ("_target_:keras.optimizers.Loin", "keras.optimizers.Lion?"),
        ("_target_:keras.layers.Dense", "is not a Keras Optimizer"),
        ("beta_1:0.9", "has no _target_"),
        ("_target_:keras.optimizers.Lion,beta:0.9", "beta"),
        ("_target_:keras.optimizers.Lion,learning_rate:fast", "learning_rate cannot be 'fast'"),
        ("_target_:keras.optimizers.Lion,use_ema:true", "optimizer.average"),
        ("_target_:keras.optimizers.LossScaleOptimizer", "mixed_float16"),
        ("_target_:keras.optimizers.Lion,learning_rate:{_target_:keras.layers.Dense}", "LearningRateSchedule"),
    ],
)
def test_an_optimizer_that_cannot_work_is_refused_by_the_plan(cli, settings, words):
    assert words in cli(f"check +recipe=classifier +optimizer.keras={{{settings}}}", 2).err
    assert not Path("outputs").exists()
