"""When a CPU's step is compiled, or computed in bfloat16, and that it is still the same step."""

from pathlib import Path

import numpy as np
import pytest

from framework.core.lazy import tf
from framework.engine.devices import devices
from framework.engine.devices.isolation import op_settings_restored
from framework.runs.migration import migrate
from tests.support import CLASSIFIER, DEMO, assert_same_run, building, read, slow

LONG, LARGE = f"{DEMO} train.steps=1000", "input.size=[64,64] train.batch_size=8"
BFLOAT16 = "runtime.bfloat16_on_cpu=true"


@pytest.fixture
def with_units(monkeypatch):
    """oneDNN emulates them on any CPU with AVX-512, and TensorFlow does on the others."""
    monkeypatch.setattr(devices, "_has_fast_bfloat16", lambda: True)


@pytest.mark.parametrize(
    "overrides, chosen",
    [
        (f"{CLASSIFIER} {LONG}", "xla"),
        (f"{CLASSIFIER} {LONG} train.steps=999", None),
        (f"{CLASSIFIER} {LONG} model.backbone=mobilenet_v1", None),
        (f"{CLASSIFIER} {LONG} task.loss=tests.engine.test_devices.asserting_loss", None),
        (f"{CLASSIFIER} {LONG} {LARGE}", None),
        (f"+recipe=unet {LONG} {LARGE}", "bfloat16"),
        (f"+recipe=unet {LONG} {LARGE} train.steps=100", None),
        (f"+recipe=unet {LONG} {LARGE} runtime.bfloat16_on_cpu=false", None),
        (f"+recipe=unet {LONG} {LARGE} data.range=[0,4095] augment=none", None),
        (f"+recipe=ssd_mobilenet_small {LONG} {LARGE}", "bfloat16"),
        (f"+recipe=ssd_mobilenet_small {LONG} {LARGE} model.separable=true", None),
        (f"+recipe=ssd_mobilenet {LONG} {LARGE}", None),
    ],
)
def test_each_is_chosen_only_where_it_was_measured(overrides, chosen):
    runtime = building.resolved(overrides).plan.runtime
    assert (runtime.xla_on_cpu, runtime.bfloat16_on_cpu) == (chosen == "xla", chosen == "bfloat16")


def test_a_stored_config_gets_neither():
    saved = building.plan(f"{CLASSIFIER} {LONG}").config()
    del saved["runtime"]["xla_on_cpu"], saved["runtime"]["bfloat16_on_cpu"]
    runtime = migrate(saved)["runtime"]
    assert runtime["xla_on_cpu"] is runtime["bfloat16_on_cpu"] is False


@pytest.mark.parametrize(
    "flags, isa, overrides, expected",
    [
        ("avx512_bf16", None, "", "mixed_bfloat16"),
        ("avx512f", None, "", "float32"),
        ("avx512_bf16", "AVX2", "", "float32"),
        ("avx512_bf16", None, "runtime.precision=float32", "float32"),
    ],
)
def test_bfloat16_needs_the_units_and_yields_to_a_stated_precision(monkeypatch, flags, isa, overrides, expected):
    monkeypatch.setattr(devices, "cpu_flags", flags.split)
    monkeypatch.setattr(devices, "onednn_is_on", lambda: True)
    monkeypatch.setattr(devices.os, "environ", {"ONEDNN_MAX_CPU_ISA": isa} if isa else {})
    runtime = building.plan(f"{BFLOAT16} runtime.device=cpu {overrides}").runtime
    with op_settings_restored():
        assert devices.Devices.start(runtime).facts()["precision"] == expected


def test_only_the_training_pass_is_in_bfloat16(with_units):
    plain, batch = building.step_and_batches(f"{CLASSIFIER} {DEMO} model.dropout=0 runtime.device=cpu")
    short = building.train_step(f"{CLASSIFIER} {DEMO} model.dropout=0 runtime.device=cpu {BFLOAT16}")
    exact, rounded = (step.step(batch, 0.0).loss for step in (plain, short))
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)
    scored = (step.network(plain.state.model, tf.constant(batch["image"]), False)[0] for step in (plain, short))
    np.testing.assert_array_equal(*scored)


@pytest.mark.parametrize("name, fact", [("bfloat16", ("precision", "mixed_bfloat16")), slow("xla", ("xla", True))])
def test_such_a_run_says_so_and_resumes_bit_for_bit(cli, with_units, name, fact):
    overrides = f"{CLASSIFIER} {DEMO} runtime.device=cpu runtime.{name}_on_cpu=true"
    cli(f"train {overrides} hydra.run.dir=whole")
    building.stopped(overrides)
    cli("resume run")
    assert_same_run("whole", "run")
    assert fact in read(Path("run/manifest.json"))["devices"].items()
