"""Help, completion, and what `inspect` and `check` tell a newcomer."""

import contextlib
import importlib.util
import io
import itertools
import shutil
import subprocess
import types

import numpy as np
import pytest

from framework.cli.completion import completion
from framework.plan.resolved import ResolvedPlan
from framework.workflows import check, duration
from framework.workflows.inspection.suggestion import USUAL_WEIGHTS
from tests.support import CLASSIFIER, DETECTOR, building, data, read, tiny

SMALL = "+recipe=ssd_mobilenet_small"


def test_help_fits_a_screen_and_its_settings_exist(cli):
    lines = cli("train --help").out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    first = lines.index("Usual settings:") + 1
    assert building.plan(" ".join(lines[first : first + 2])).train.epochs == 50


@pytest.fixture(scope="module")
def script():
    with contextlib.redirect_stderr(io.StringIO()):
        return completion([])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("interlock ex", ["export "]),
        ("interlock export run --in", ["--int8 "]),
        ("interlock export run --format o", ["onnx "]),
        ("interlock check +recipe=ssd_m", ["ssd_mobilenet ", "ssd_mobilenet_small "]),
        (".venv/bin/train +rec", ["+recipe="]),
        ("train opti", ["optimizer.", "optimizer="]),
        ("interlock train train.ep", ["train.epochs="]),
        ("interlock evaluate run runtime.device=c", ["cpu "]),
        ("train augment.zoom.sc", ["augment.zoom.scale="]),
        ("train data.root=", []),  # for these, bash offers files
        ("interlock evaluate da", []),
        ("interlock check --out da", []),
    ],
)
def test_bash_completes(script, line, expected):
    press_tab = 'COMP_WORDBREAKS=" =" COMP_LINE=$1 COMP_POINT=${#1}; _interlock; printf "%s\\n" "${COMPREPLY[@]}"'
    done = subprocess.run(["bash", "-s", line], input=script + press_tab, capture_output=True, text=True, check=True)
    assert sorted(set(done.stdout.splitlines()) - {""}) == expected and not done.stderr


@pytest.mark.parametrize(("driver", "recipe"), [(None, SMALL), ("nvidia-smi", "+recipe=ssd_mobilenet")])
def test_inspect_suggests_what_suits_the_machine(cli, monkeypatch, driver, recipe):
    monkeypatch.setattr(shutil, "which", lambda _: driver)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    data.voc([[("cat", 1, 1, 50, 50)]] * 2)
    text = cli("inspect data").out
    assert f"\n  train {recipe} data=voc data.root=data model.weights={USUAL_WEIGHTS}\n" in text and "pip" not in text
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert 'pip install ".[pretrained]"' in cli("inspect data").out


def test_arrays_are_learnt_from_scratch(cli):
    np.savez("a.npz", x=data.floats(8, 8, 8), y=np.arange(8) % 2)
    assert cli("inspect a.npz --json").json["suggested"] == ["+recipe=classifier", "data=numpy", "data.root=a.npz"]


def test_check_times_a_few_steps_and_scales_them_to_the_run(cli, monkeypatch):
    monkeypatch.setattr(check, "estimate_duration", duration.estimate_duration)
    monkeypatch.setattr(duration, "time", types.SimpleNamespace(perf_counter=itertools.count().__next__))
    monkeypatch.setattr(duration, "_MOST_CPU_PIXELS", 2 * 16)  # half of the batch takes the clock's one second
    text = cli(f"check {tiny()} train.steps=900 --out out").out
    assert "900 steps of 4 images (200 epochs)" in text and "about 30 minutes on this CPU, at 2 s a step" in text
    assert read("out/check.json")["training"]["seconds"] == pytest.approx(2 + 2 * (900 + 5 * (6 / 4 + 2) / 3))
    assert "seconds" not in cli(f"check {tiny()} --no-timing --json").json["training"]


def test_check_says_when_no_step_can_be_timed(cli, monkeypatch):
    monkeypatch.setattr(check, "estimate_duration", duration.estimate_duration)
    result = cli(f"check {tiny(x=np.full((24, 4, 4, 3), np.nan, np.float32))}")
    assert "cannot be timed" in result.err and "That takes" not in result.out


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(2, "10 seconds"), (44, "40 seconds"), (200, "3 minutes"), (9000, "2.5 hours"), (3e5, "3 days")],
)
def test_durations_in_words(seconds, words):
    assert duration.in_words(seconds) == words


@pytest.mark.parametrize(
    ("side", "overrides", "reason"),
    [
        (50, "", "the usual image is 100 high and 100 wide."),
        (50, "input.max_side=64", "input.max_side=64 bounds the area"),
        (50, "input.size=[64,64]", "the config sets that size"),
        (9, "input.max_side=32", "would erase the objects: the usual object is 9 px across"),
    ],
)
def test_the_input_size_comes_with_its_reason(side, overrides, reason):
    source = data.voc([[("cat", 10, 10, 10 + side, 10 + side)]] * 3)
    assert reason in ResolvedPlan.of(building.plan(f"{SMALL} {source} {overrides} validate=none")).describe()


def test_weights_explain_the_size_that_they_bring():
    plan = building.plan(f"+recipe=classifier {data.folders()} model.weights={USUAL_WEIGHTS} validate=none")
    assert "input.size=[224,224],\n  since the pretrained weights" in ResolvedPlan.of(plan).describe()


@pytest.mark.parametrize(
    ("side", "overrides", "advice"),
    [
        (4, "input.size=[16,16]", "input.fit=crop"),
        (4, "input.fit=crop input.scale=0.2", "input.scale"),
        (1, "", "slips"),
    ],
)
def test_advice_on_tiny_boxes_is_for_what_is_not_done_yet(side, overrides, advice):
    source = data.voc([[("cat", 10, 10, 60, 60), ("cat", 70, 70, 70 + side, 70 + side)]] * 3)
    summary = ResolvedPlan.of(building.plan(f"{DETECTOR} {source} input.size=[64,64] {overrides}")).findings.summary()
    assert [words for words in ("input.fit=crop", "input.scale", "slips") if words in summary] == [advice]


def test_a_missing_file_is_named_once(cli, tmp_path):
    source = data.voc([[("cat", 10, 10, 60, 60)]] * 3)
    (tmp_path / "data/JPEGImages/1.png").unlink()
    text = cli(f"check {DETECTOR} {source} --out out", 3).err
    assert text.count("/1.") == 1 and "image_missing (1): data/" in text
    assert cli(f"check {CLASSIFIER} data=auto data.root={tmp_path}/absent", 3).err.count("absent") == 1
