"""The fault flag on the device, a host that reads it late, and models of the user's own."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import pytest

from benchmarks.stand_in import ACCELERATOR, Stream, waiting_like_a_gpu
from framework.core.errors import ConfigError
from framework.core.lazy import tf
from framework.engine.devices.devices import Devices
from framework.engine.train.loop import Loop
from framework.pipeline.batch import Batch, model_inputs
from framework.runs.run import Run
from tests.support import CLASSIFIER, assert_same_run, building, data, read, tiny

AHEAD = "runtime.steps_ahead=3"


def spoilt(batch):
    return Batch(batch.tensors | {"image": batch.tensors["image"] + 1})


def assert_same_arrays(one, other):
    assert one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize(
    ("on_gpu", "more"), [(False, ""), (True, ""), (True, "+optimizer.keras={_target_:keras.optimizers.Adam}")]
)
def test_after_a_bad_step_nothing_changes_until_the_host_has_read_it(on_gpu, more, monkeypatch):
    train_step, *batches = building.step_and_batches(f"{tiny('rooted')} {more}", 3)
    monkeypatch.setattr(type(train_step.devices), "on_gpu", on_gpu)
    start = train_step.arrays()
    train_step.step(batches[0], 0.1)
    after_one = train_step.arrays()
    train_step.step(batches[2], 0.1)
    undisturbed = train_step.arrays()
    assert not np.array_equal(after_one["optimizer/average"], undisturbed["optimizer/average"])

    train_step.restore(start)
    in_turn = batches[0], spoilt(batches[1]), batches[2]
    launched = [train_step.launch(train_step.arguments(batch, 0.1)) for batch in in_turn]
    assert [train_step.read(one).is_valid for one in launched[:2]] == [True, False]
    assert_same_arrays(train_step.arrays(), after_one)
    train_step.step(batches[2], 0.1)
    assert_same_arrays(train_step.arrays(), undisturbed)


def test_reading_late_skips_the_same_records_and_saves_the_batch_and_state_that_failed(cli):
    x = np.random.RandomState(0).rand(24, 4, 4, 3).astype(np.float32) * 0.7
    sampler = building.pipeline(f"{tiny('rooted')} data.val_fraction=0").sampler
    in_model, in_data = sampler.records_at(range(9, 14, 4))  # in steps 3 and 4
    x[in_model, 0, 0], x[in_data, 0, 0] = 0.99, np.nan
    overrides = f"{tiny('rooted', x)} data.val_fraction=0 guard.on_fault=skip train.steps=9 train.checkpoint_every=7"
    cli(f"train {overrides} runtime.steps_ahead=0 hydra.run.dir=lockstep")
    cli(f"train {overrides} {AHEAD} hydra.run.dir=late")
    assert_same_run("lockstep", "late")
    assert [incident["step"] for incident in Run("late").incidents.values()] == [3, 4]
    for name in ("3/state.npz", "3/batch.npz", "4/state.npz"):
        assert Path("late/incidents", name).exists()
        one, other = (np.load(f"{run}/incidents/{name}") for run in ("late", "lockstep"))
        np.testing.assert_equal(dict(one), dict(other))


def test_on_a_gpu_reports_come_many_at_a_time_and_the_launching_thread_never_copies(cli, monkeypatch):
    linear = "model=custom model.fn=tests.support.keras_code.linear model.input_range=[0,1]"
    overrides = f"{CLASSIFIER.replace('model.width=0.25', linear)} {data.folders()} augment=none validate=none"
    overrides += " data.val_fraction=0 train.steps=64"
    stream, take_step = Stream(0), Loop._step

    def watched(loop, ahead):
        if loop.progress.step == 1:  # by now, all is traced
            patches.enter_context(waiting_like_a_gpu(loop._train_step, stream))
        if loop.progress.step == 63:
            patches.close()
        return take_step(loop, ahead)

    monkeypatch.setattr(Devices, "start", lambda *_: ACCELERATOR)
    with contextlib.ExitStack() as patches, monkeypatch.context() as patch:
        patch.setattr(Loop, "_step", watched)
        cli(f"train {overrides} hydra.run.dir=late")
    assert stream.steps == 63 and stream.waits.pop(("upload", "uploads")) >= 60
    assert stream.waits.pop(("download", "downloads")) <= 8
    assert stream.waits.pop(("upload", "MainThread")) <= 8  # the rates, and the limits whenever they change
    assert not stream.waits

    monkeypatch.setattr(Devices, "start", lambda *_: dataclasses.replace(ACCELERATOR, steps_ahead=0))
    cli(f"train {overrides} hydra.run.dir=lockstep")
    assert_same_run("late", "lockstep")


def test_a_spike_that_the_limits_of_steps_ahead_refuse_is_taken_again_under_its_own(cli):
    overrides = f"{tiny('linear')} data.val_fraction=0 train.batch_size=2 train.steps=8"
    x, y = np.load("tiny.npz")["x"], np.arange(24) % 2
    y[building.pipeline(overrides).sampler.records_at(range(8, 9))[0]] = 2  # in step 5
    np.savez("spiky.npz", x=x, y=y)
    overrides += " data.root=spiky.npz task.loss=tests.support.code.spiky_loss"
    cli(f"train {overrides} runtime.steps_ahead=0 hydra.run.dir=lockstep")
    cli(f"train {overrides} {AHEAD} hydra.run.dir=late")
    assert [line["step"] for line in read("late/steps.jsonl") if line["loss"] > 100] == [5]
    assert_same_run("late", "lockstep")


@pytest.mark.slow
@pytest.mark.parametrize(
    "more, status",
    [
        ("optimizer=sgd optimizer.clip_norm=null optimizer.learning_rate=0.01 guard.weight_growth=1e30", 4),
        ("runtime.precision=mixed_float16", 0),
    ],
)
def test_reading_late_halts_a_divergence_and_lowers_the_loss_scale_at_the_same_steps(cli, more, status):
    overrides = f"{tiny('linear')} task.loss=tests.support.code.steep_loss train.steps=60 {more}"
    cli(f"train {overrides} runtime.steps_ahead=0 hydra.run.dir=lockstep", status)
    cli(f"train {overrides} {AHEAD} hydra.run.dir=late", status)
    assert read("late/steps.jsonl") == read("lockstep/steps.jsonl")
    assert_same_arrays(*(Run(run).checkpoints.latest().arrays for run in ("late", "lockstep")))
    assert status or {line["grad_norm"] is None for line in read("late/steps.jsonl")} == {True, False}


@pytest.mark.slow
def test_a_signal_waits_for_the_steps_already_launched(cli):
    overrides = f"{tiny()} train.steps=16 eval.every=8"
    interrupt = "+callbacks.stop={_target_:tests.support.keras_code.Interrupts}"
    cli(f"train {overrides} {AHEAD} {interrupt} hydra.run.dir=run", 143)
    assert 9 < Run("run").steps.last_step() == Run("run").checkpoints.latest().step < 16
    cli("resume run ~callbacks.stop --trust")
    cli(f"train {overrides} hydra.run.dir=whole")
    assert_same_run("run", "whole")


def test_in_float16_a_gradient_that_no_loss_scale_mends_is_a_fault():
    loss = "task.loss=framework.workflows.promises.root_at_zero"
    train_step, batch = building.step_and_batches(f"{tiny('linear')} runtime.precision=mixed_float16 {loss}")
    assert not train_step.step(batch, 0.1).is_valid and train_step.state.loss_scale == 2**15


def test_a_batch_of_one_gives_its_own_gradient_although_it_runs_as_two():
    plain = "optimizer=sgd optimizer.weight_decay=0 optimizer.clip_norm=null train.batch_size=1"
    train_step, batch = building.step_and_batches(f"{tiny('linear')} {plain}")
    before = train_step.state.model
    alone = train_step.gradients.one_pass(before, model_inputs(batch), tf.constant(1.0), tf.constant(1.0))
    assert train_step.step(batch, 1.0).example_losses.shape == (1,)
    np.testing.assert_allclose(before.weights - train_step.state.model.weights, alone.gradient, atol=1e-6)


@pytest.mark.parametrize("how", ["op", "seeded_op", "generator", "unseeded_keras", "numpy", "python", "branch"])
def test_a_model_that_draws_from_a_stateful_generator_is_refused(how):
    with pytest.raises(ConfigError, match=r"the model draws from a stateful generator[\s\S]*SeedGenerator"):
        building.train_step(f"{tiny('drawing')} +model.arguments.how={how}")


def test_a_loss_that_draws_from_a_stateful_generator_is_refused_before_there_is_a_run(cli):
    message = cli(f"train {tiny()} task.loss=tests.support.keras_code.drawing_loss hydra.run.dir=run", 2).err
    assert "the loss draws from a stateful generator" in message and not Run("run").exists


def test_a_layer_with_its_own_seed_generator_draws_anew_each_step_and_repeats_from_a_checkpoint():
    train_step, batch = building.step_and_batches(f"{tiny('drawing')} +model.arguments.how=own_generator")
    start = train_step.arrays()
    losses = [train_step.step(batch, 0.0).loss for _ in range(2)]
    train_step.restore(start)
    assert train_step.step(batch, 0.0).loss == losses[0] != losses[1]


def test_a_model_with_nested_outputs_trains_and_is_scored(cli):
    cli(f"train {tiny('two_headed')} +model.output=logits hydra.run.dir=run")
    assert read("run/metrics.json")["records"] == 6
