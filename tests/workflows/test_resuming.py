import errno
import json
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from framework.runs.run import Run
from framework.runs.saved_config import to_yaml
from tests.support import (
    CLASSIFIER,
    DEMO,
    TASKS,
    assert_same_run,
    building,
    data,
    printed_command,
    read,
    shared_run,
    slow,
    stage,
    start,
    tiny,
)
from tests.support.building import stopped


def wait_for_step(process, folder, step):
    while Run(folder).steps.last_step() < step:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.mark.parametrize("task", ["classification", slow("detection"), slow("segmentation")])
def test_resume_reproduce_and_replay_for_every_task(cli, trained, task):
    stopped(shared_run(task))
    cli("resume run")
    assert_same_run(trained(task), "run")
    Path("run").rename("moved")
    assert (
        cli("reproduce moved --json").json.items()
        >= {"identical": True, "first_difference": None, "steps_compared": 6}.items()
    )
    replayed = cli("replay moved --step 5 --json").json
    assert replayed["matches_snapshot"] and replayed["cause"] is None and Path("moved/replays/5/batch.png").exists()
    rebuilt, saved = np.load("moved/replays/5/batch.npz"), np.load("moved/snapshots/step-000000005.npz")
    assert all(np.array_equal(rebuilt[name], saved[name]) for name in saved.files)
    assert not [path for path in Path("moved").rglob("*") if path.suffix in (".pkl", ".pickle")]


@pytest.mark.slow
def test_signals_and_a_kill_lose_nothing(cli):
    overrides = f"{tiny()} augment=mirrors train.steps=400 train.checkpoint_every=7 snapshots.latest=0"
    process = start(f"train {overrides} hydra.run.dir=run")
    wait_for_step(process, "run", 10)
    assert "another process is writing" in cli("resume run --trust", 2).err
    process.send_signal(signal.SIGINT)
    message = process.communicate()[1]
    assert process.returncode == 130 and "interlock resume run" in message and "tensorflow" not in message.lower()
    assert read("run/manifest.json")["status"] == "interrupted"
    assert Run("run").checkpoints.latest().step == Run("run").steps.last_step() < 350
    process = start(printed_command(message))
    wait_for_step(process, "run", Run("run").steps.last_step() + 10)
    process.kill()
    process.communicate()
    assert read("run/manifest.json")["status"] == "running"
    with Path("run/steps.jsonl").open("a") as file:
        file.write('{"step": 9')
    cli(printed_command(message))
    cli(f"train {overrides} hydra.run.dir=whole")
    assert_same_run("whole", "run")


def test_a_damaged_checkpoint_and_a_full_disk_leave_the_run_resumable(cli, monkeypatch):
    overrides = f"{tiny('linear')} train.checkpoint_every=2"
    cli(f"train {overrides} hydra.run.dir=whole")
    newest = stopped(overrides).checkpoints.folder / "step-000000003.npz"
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        message = cli("resume run --trust", 2).err
    assert "falling back" in message and "disk is full" in message
    cli(printed_command(message))
    assert_same_run("whole", "run")
    assert "never overwrites" in cli(f"train {overrides} hydra.run.dir=run", 2).err


@pytest.mark.slow
def test_turning_on_brightness_is_refused_or_forks(cli):
    stopped(f"{CLASSIFIER} {DEMO} augment=none")
    before = Path("run/steps.jsonl").read_text()
    brightness = "+augment.brightness={_target_:framework.transforms.Brightness,input_range:%s}"
    message = cli(f"resume run {brightness % '[0,1]'}", 2).err
    assert all(words in message for words in ("augment.brightness", "data.demo yields [0, 255]", "input_range=[0,255]"))
    cli(f"resume run {brightness % '[0,255]'} train.steps=8")
    assert Path("run/steps.jsonl").read_text() == before and Path("run-fork1/steps.jsonl").read_text().startswith(
        before
    )
    assert read("run-fork1/manifest.json")["parent"]["step"] == 3 and len(read("run-fork1/steps.jsonl")) == 8
    shutil.rmtree("run")
    assert all(cli(f"replay run-fork1 --step {step} --json").json["matches_snapshot"] for step in (2, 7))
    assert cli("reproduce run-fork1 --json").json["identical"]


@pytest.mark.slow
def test_a_difference_is_located_and_explained(cli, copy_of):
    copy_of("classification")
    batch = cli("reproduce run augment.brightness.max_delta=0.2 --json", 5).json
    assert (batch["identical"], batch["first_difference"], batch["kind"]) == (False, 1, "batch")
    arithmetic = cli("reproduce run optimizer.weight_decay=0.5 --json", 5).json
    assert (arithmetic["first_difference"], arithmetic["kind"]) == (2, "arithmetic")
    assert arithmetic["changed"] == ["config optimizer.weight_decay: 0.05 -> 0.5"]
    Run("run").note(weights_digest="0", versions={"keras": "1.0"})
    assert "versions.keras: 1.0 ->" in cli("reproduce run", 5).err


def test_a_saved_config_is_an_ordinary_hydra_config(cli, copy_of):
    copy_of("classification")
    cli("train --config-path run --config-name config hydra.run.dir=again")
    assert_same_run("run", "again")
    assert "auto" not in Path("run/config.yaml").read_text().partition("runtime:")[0]


@pytest.mark.slow
def test_changed_data_is_named_and_moved_data_is_not(cli):
    run = stopped(f"{CLASSIFIER} {data.folders()} augment=none")
    name = read("run/records.jsonl")[run.steps.at(2)["records"][0]]["name"]
    shutil.copytree("data", "moved")
    data.picture(f"data/{name}")
    assert name in cli("resume run", 3).err
    assert (
        cli("replay run --step 2 --json", 5).json.items()
        >= {"matches_snapshot": False, "changed_records": [name]}.items()
    )
    assert cli("reproduce run --json", 5).json.items() >= {"first_difference": 2, "changed_records": [name]}.items()
    cli("resume run --new-data")
    cli("resume run data.root=moved")
    assert read("run/manifest.json")["status"] == read("run-fork1/manifest.json")["status"] == "finished"
    assert cli("replay run --step 2 --json").json["matches_snapshot"]


def test_code_in_a_saved_config_runs_only_with_trust(cli, copy_of):
    copy_of("classification")
    data.write("stowaway.py", "open('imported', 'w')")
    config = building.plan(f"{shared_run('classification')} {stage('darken', 'arguments')}").config()
    data.write("run/config.yaml", to_yaml(config).replace("tests.support.code", "stowaway"))
    for command in (
        "resume run",
        "reproduce run",
        "replay run --step 1",
        "evaluate run",
        "predict run .",
        "export run --format tflite --out a",
    ):
        assert "--trust" in cli(command, 2).err
    assert not Path("imported").exists()
    assert "has no darken" in cli("evaluate run --trust", 2).err and Path("imported").exists()


@pytest.mark.slow
def test_lines_are_short_and_snapshots_keep_to_their_budget(cli):
    cli(
        f"train {TASKS['detection']} {DEMO} train.batch_size=32 snapshots.every=1 "
        "snapshots.budget_gb=0.002 hydra.run.dir=run"
    )
    assert max(map(len, Path("run/steps.jsonl").read_text().splitlines())) < 1000
    assert sorted(path.stem for path in Path("run/snapshots").iterdir()) == ["step-000000005", "step-000000006"]
    assert read("run/manifest.json")["lost_boxes"]["augment.zoom"] > 0
    curve = EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    assert (curve[-1].step, curve[-1].value) == (6, pytest.approx(read("run/steps.jsonl")[-1]["loss"]))


def test_early_stopping_keeps_the_best(cli):
    cli(
        f"train {tiny('linear')} optimizer.learning_rate=0 train.steps=50 "
        "eval.every=2 train.patience=2 hydra.run.dir=run"
    )
    assert len(read("run/steps.jsonl")) == 6 and read("run/manifest.json")["status"] == "finished"


def test_a_run_of_format_1_opens_and_a_newer_one_is_refused(cli):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", "run")
    assert cli("replay run --step 3 --json").json["batch"] == [
        read("run/records.jsonl")[index]["name"] for index in Run("run").steps.at(3)["records"]
    ]
    assert cli("evaluate run --json").json["loss"] == pytest.approx(read("run/metrics.json")["loss"], rel=1e-3)
    cli("resume run train.steps=8")
    data.write("run/manifest.json", json.dumps(read("run/manifest.json") | {"format": 2}))
    assert "format 2" in cli("evaluate run", 2).err
