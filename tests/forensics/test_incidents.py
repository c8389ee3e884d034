from pathlib import Path

import numpy as np
import pytest

from framework.runs.checkpoints import Checkpoint
from tests.support import CLASSIFIER, DEMO, DETECTOR, UNET, assert_same_run, building, data, read, stage

slow = pytest.mark.slow
CUSTOM = "+recipe=classifier train.batch_size=4 train.steps=8 eval.recalibrate=2 augment=none"
CUSTOM += " model=custom model.input_range=[-1,1] model.fn=tests.support.code"
LOSS = f"{CUSTOM}.plain_model task.loss=tests.support.code"
FAULTS = {
    "stage": (f"{CLASSIFIER} augment=none {stage('nan_if_marked')}", "stage", "mine"),
    "layer": (f"{CUSTOM}.root_model", "layer", "root"),
    "loss": (f"{LOSS}.log_loss_of_last_class", "loss_term", "log_loss_of_last_class"),
    "gradient": (f"{LOSS}.root_loss_of_last_class", "variable", "last/bias"),
}


def incident_of(run="run"):
    (path,) = Path(run).glob("incidents/*/incident.json")
    return read(path)


def step_of(overrides, name):
    resolved = building.resolved(overrides)
    pipeline = building.pipeline(resolved)
    order = [pipeline.index.names[record] for record in pipeline.sampler.records_at(range(len(resolved.members)))]
    return order.index(name) // resolved.plan.train.batch_size + 1


@pytest.mark.parametrize(
    ("cause", "xla"),
    [
        ("layer", False),
        *(pytest.param(cause, cause == "gradient", marks=slow) for cause in ("stage", "loss", "gradient")),
    ],
)
def test_each_cause_is_named_and_the_state_is_that_of_a_run_stopped_one_step_earlier(cli, cause, xla):
    settings, key, culprit = FAULTS[cause]
    overrides = f"{settings} {data.marked()} validate=none runtime.xla={xla} seed=1"
    result = cli(f"train {overrides} hydra.run.dir=run", 4)
    incident, step = incident_of(), step_of(overrides, data.MARKED)
    assert (incident["cause"], incident["records"], incident["step"], incident[key]) == (
        cause,
        [data.MARKED],
        step,
        culprit,
    )
    assert step > 1 and data.MARKED in result.err and read("run/manifest.json")["status"] == "halted"
    assert len(read("run/steps.jsonl")) == step - 1 and Path(f"run/incidents/{step}/batch.npz").exists()
    building.stopped(overrides, "earlier", step - 1)
    earlier = Checkpoint.load(next(Path("earlier").glob("checkpoints/step*"))).arrays
    assert earlier["optimizer/updates"] == step - 1
    for pattern in ("incidents/*/state.npz", "checkpoints/step*"):
        np.testing.assert_equal(Checkpoint.load(next(Path("run").glob(pattern))).arrays, earlier)
    if not xla:
        replayed = cli("replay run --trust --json").json
        assert replayed["matches_snapshot"] and all(
            replayed[key] == incident[key] for key in ("cause", "records", "summary")
        )


def test_a_stage_that_leaves_its_range_is_an_incident_even_if_a_later_one_clips(cli):
    mine = stage("overshoot_if_marked", more=",before:brightness")
    cli(f"train {CLASSIFIER} {data.marked()} ~augment.zoom {mine} validate=none hydra.run.dir=run", 4)
    incident = incident_of()
    assert (incident["cause"], incident["stage"], incident["records"]) == ("stage", "mine", [data.MARKED])
    assert "outside the declared [0, 255]" in incident["summary"] and "key" in incident["parameters"]
    assert Path(f"run/incidents/{incident['step']}/incident.html").read_text().count("data:image/jpeg") >= 4


@slow
@pytest.mark.parametrize("recipe", [DETECTOR, UNET], ids=["detector", "unet"])
def test_a_thousandfold_rate_is_divergence_and_blames_no_record(cli, recipe):
    result = cli(f"train {recipe} {DEMO} optimizer.learning_rate=5 train.steps=200 hydra.run.dir=run", 4)
    incident = incident_of()
    assert (incident["cause"], incident["records"]) == ("divergence", []) and incident["gradient_norms"]
    assert "the data is not at fault" in result.err and "optimizer.learning_rate=" in result.err


def poisoned(rows, count=16):
    x = data.floats(count, 8, 8, 3)
    x[rows, 2, 3, 1] = np.nan
    source = data.hdf5("a.h5", {"x": x, "y": np.arange(count) % 2})
    return f"{CUSTOM}.plain_model {source} validate=none data.val_fraction=0"


@slow
def test_skipping_quarantines_resumes_reproduces_and_replays(cli):
    overrides = f"{poisoned([3, 9])} train.steps=10"
    cli(f"train {overrides} guard.on_fault=skip hydra.run.dir=whole")
    lines = read("whole/steps.jsonl")
    assert [line["step"] for line in lines] == list(range(1, 11)) and np.isfinite(
        [line["loss"] for line in lines]
    ).all()
    assert all(line.get("blanked", []) == sorted({3, 9} & set(line["records"])) for line in lines)
    assert sorted(name for path in Path("whole").glob("incidents/*/*.json") for name in read(path)["records"]) == [
        "a.h5#3",
        "a.h5#9",
    ]
    assert "guard.on_fault=skip" in cli(f"train {overrides} hydra.run.dir=run", 4).err
    cli("resume run guard.on_fault=skip --trust")
    assert_same_run("whole", "run")
    assert cli("reproduce run --json --trust").json["identical"]
    later = cli(f"replay run --step {[line['step'] for line in lines if 'blanked' in line][-1]} --json --trust").json
    assert later["matches_snapshot"] and later["cause"] is None


@slow
def test_skipping_stops_at_its_budget(cli):
    assert (
        "budget of 2"
        in cli(f"train {poisoned([1, 5, 9])} guard.on_fault=skip guard.max_skipped=2 hydra.run.dir=run", 4).err
    )
    assert cli("reproduce run --json --trust").json["identical"]


@slow
def test_a_mixed_in_record_is_blamed_and_its_partners_named(cli):
    cli(f"train {poisoned([3])} +augment.mix={{_target_:framework.transforms.Mosaic}} hydra.run.dir=run", 4)
    incident = incident_of()
    assert (incident["cause"], incident["records"]) == ("record", ["a.h5#3"]) and len(incident["mixed_records"]) > 1


@slow
def test_a_nan_in_evaluation_is_an_incident_too(cli):
    x = data.floats(12, 8, 8)
    x[10, 0, 0] = np.inf
    y = np.arange(12) % 2
    overrides = data.hdf5("a.h5", {"train/x": x[:8], "train/y": y[:8], "val/x": x[8:], "val/y": y[8:]})
    cli(f"train {CLASSIFIER} {overrides} validate=none hydra.run.dir=run", 4)
    assert incident_of()["records"] == cli("replay run --json").json["records"] == ["a.h5:val#2"]
    cli("resume run guard.on_fault=skip")
    assert read("run/metrics.json")["records"] == 3


def test_a_file_that_cannot_be_read_is_named_at_its_step(cli):
    overrides = data.marked()
    data.write(f"data/{data.MARKED}", Path(f"data/{data.MARKED}").read_bytes()[:-200])
    assert "cannot be read" in cli(f"train {CLASSIFIER} {overrides} validate=none hydra.run.dir=run", 3).err
    assert incident_of()["records"] == [data.MARKED]


@slow
def test_a_spike_is_logged_with_its_record_and_replays(cli):
    cli(f"train {LOSS}.spiky_loss {data.marked()} train.batch_size=2 train.steps=24 seed=1 hydra.run.dir=run")
    spikes = [line for line in read("run/steps.jsonl") if "spike" in line]
    replayed = cli(f"replay run --step {spikes[0]['step']} --trust --json").json
    assert replayed["spike"] == [data.MARKED] and replayed["cause"] is None


@slow
def test_loss_scaling_skips_are_routine_and_a_real_overflow_is_named(cli):
    half = f"{data.folders()} runtime.precision=mixed_float16"
    cli(f"train {LOSS}.steep_loss {half} train.steps=20 hydra.run.dir=fine")
    norms = [line["grad_norm"] for line in read("fine/steps.jsonl")]
    assert None in norms and any(norms) and not Path("fine/incidents").exists()
    assert "overflowed in mixed_float16" in cli(f"train {CUSTOM}.huge_model {half} hydra.run.dir=run", 4).err
    assert (incident_of()["layer"], incident_of()["records"]) == ("huge", [])


def test_no_checkpoint_can_hold_a_nan():
    with pytest.raises(FloatingPointError):
        Checkpoint({"model/kernel": np.array([np.nan])}, {}).save(Path("bad.npz"))
