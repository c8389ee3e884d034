"""What may be a secret is stored as a reference to its environment variable."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import api
from framework.config.composer import Composer
from framework.core.errors import ConfigError
from framework.core.secrets import may_be_secret
from framework.plan.plan import Plan
from framework.runs import provenance, saved_config
from framework.runs.references import Reference, decoded, encoded
from framework.runs.run import Run
from framework.runs.trust import vetted
from framework.workflows.sweeps import jobs
from tests.support import CLASSIFIER, data, tiny
from tests.support.sweeps import fake_run

TOKEN = "made-up-0a1b2c"
NOTIFY = """
import keras
class Notify(keras.callbacks.Callback):
    def __init__(self, header):
        super().__init__()
        if header.startswith("bad"):
            raise ValueError(f"refused: {header}")
        open("got", "w").write(header)
"""
CALLBACK = "+callbacks.notify._target_=notifying.Notify"


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    data.write("notifying.py", NOTIFY)


def holding(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert paths
    return [path for path in paths if TOKEN.encode() in path.read_bytes()]


def test_a_run_gets_its_secret_stores_a_reference_and_needs_it_only_to_train(cli, monkeypatch):
    monkeypatch.setenv("STEPS", "2")
    monkeypatch.setenv("DATA", "tiny.npz")
    header = shlex.quote("+callbacks.notify.header='Bearer ${oc.env:MY_TOKEN}'")
    harmless = "'train.steps=${oc.env:STEPS}' 'data.root=${oc.env:DATA}'"
    result = cli(f"train {tiny('linear')} {CALLBACK} {header} {harmless} hydra.run.dir=run")
    assert Path("got").read_text() == f"Bearer {TOKEN}"
    assert "Bearer ${oc.env:MY_TOKEN}" in Path("run/config.yaml").read_text()
    Path("got").unlink()
    cli("resume run train.steps=3 --trust hydra.run.dir=fork")
    assert Path("got").read_text() == f"Bearer {TOKEN}"
    assert not holding("run", "fork", os.environ["INTERLOCK_CACHE"]) and TOKEN not in result.out + result.err

    for name in ("MY_TOKEN", "STEPS", "DATA"):
        monkeypatch.delenv(name)
    assert cli("reproduce run --trust --json eval.split=val").json["identical"]
    assert "MY_TOKEN, which is not set" in cli("resume run train.steps=3 --trust", 2).err


@pytest.mark.parametrize(
    "typed, stored, value",
    [
        ("${oc.env:MY_TOKEN}", "${oc.env:MY_TOKEN}", TOKEN),
        ("${oc.env:HOOK}", "${oc.env:HOOK}", f"https://example.org/{TOKEN}"),
        ("${oc.env:UNSET,${oc.env:MY_TOKEN}}", "${oc.env:MY_TOKEN}", TOKEN),
        ("${oc.env:${oc.env:WHICH}}", "${oc.env:MY_TOKEN}", TOKEN),
        ("a ${model.arguments.other} b", "a ${oc.env:MY_TOKEN} b", f"a {TOKEN} b"),
        ("${oc.decode:${oc.env:KEYS}}", "${oc.decode:${oc.env:KEYS}}", [TOKEN, 1]),
        ("${oc.decode:${oc.env:UNITS}}", 32, 32),
        ("${oc.env:UNSET,fallback}", "fallback", "fallback"),
    ],
)
def test_a_reference_is_kept_however_it_is_nested(monkeypatch, typed, stored, value):
    variables = {"HOOK": f"https://example.org/{TOKEN}", "WHICH": "MY_TOKEN", "KEYS": f"[{TOKEN},1]", "UNITS": "32"}
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    arguments = [f"model.arguments.mine='{typed}'", "model.arguments.other=${oc.env:MY_TOKEN}"]
    config = api.compose(*shlex.split(tiny()), *arguments)
    assert config["model"]["arguments"]["mine"] == stored and TOKEN not in json.dumps(config)
    opened = saved_config.load(data.write("config.yaml", saved_config.to_yaml(config)))
    assert Plan.of(vetted(opened, trust=True)).model.arguments["mine"] == value
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(ConfigError, match="MY_TOKEN, which is not set"):
        Plan.of(vetted(opened, trust=True))


@settings(max_examples=25)
@given(st.lists(st.text(alphabet="${}\\:oc.env'\" ?", max_size=6), min_size=2, max_size=2))
def test_text_around_a_reference_stays_text(around):
    before, after = around
    saved = {"before": before, "after": after, "token": Reference("${oc.env:MY_TOKEN}")}
    config = decoded(json.loads(json.dumps(encoded(Composer().amended(saved, ["all=${before}${token}${after}"])))))
    assert config["all"].value("all") == before + TOKEN + after
    assert [type(config[key]) for key in saved] == [str, str, Reference] and config["before"] == before


def test_a_strangers_run_reads_no_variable_without_trust(cli):
    config = api.compose(*CLASSIFIER.split())
    config["data"]["root"] = Reference("/nowhere/${oc.env:MY_TOKEN}")
    fake_run("run", config, None)
    for command in ("resume run", "resume run seed=3", "reproduce run", "train --config-path run"):
        message = cli(command, 2).err
        assert "--trust" in message and TOKEN not in message
    assert Run("run").command("resume").endswith("--trust")


def test_a_message_from_the_users_code_is_printed_without_the_secret(cli):
    header = shlex.quote("+callbacks.notify.header='bad ${oc.env:MY_TOKEN}'")
    assert "refused: bad ${oc.env:MY_TOKEN}" in cli(f"train {tiny('linear')} {CALLBACK} {header}", 2).err


@pytest.mark.parametrize(
    "given_as",
    [
        f"+hydra.job.env_set.SERVICE={TOKEN}",
        f"+hydra.job.env_set={{SERVICE:{TOKEN},OTHER:1}}",
        "+hydra.job.env_set.SERVICE=${oc.env:MY_TOKEN}",
        "hydra.job.env_copy=[MY_TOKEN] +hydra.job.env_set.SERVICE=${oc.env:MY_TOKEN}",
        "--config-dir conf callbacks=mine",
    ],
)
def test_a_sweeps_jobs_get_their_variables_and_no_file_does(cli, monkeypatch, given_as):
    data.write("conf/callbacks/mine.yaml", f"# @package _global_\nhydra: {{job: {{env_set: {{SERVICE: {TOKEN}}}}}}}")
    got = []
    monkeypatch.setattr(jobs, "run_process", lambda *_: got.append(os.environ["SERVICE"]) or 1)
    more = f"{CALLBACK} +callbacks.notify.header=${{oc.env:MY_TOKEN}} hydra.output_subdir=.hydra"
    result = cli(f"train -m {CLASSIFIER} {more} {given_as} hydra.sweep.dir=sweep", 3)
    assert got == [TOKEN] and "SERVICE" not in os.environ
    assert not holding("sweep") and TOKEN not in result.out + result.err
    monkeypatch.setattr(sys, "argv", ["train", *given_as.replace(TOKEN, "never-seen-before").split()])
    assert "never-seen" not in provenance.command()


@pytest.mark.parametrize(
    "name, value, known_use, secret",
    [
        ("MY_PIN", "1234", True, True),
        ("apiToken", "abc", True, True),
        ("STORE", "https://me:pw@example.org/a", True, True),
        ("ANYTHING", "a-long-opaque-text", False, True),
        ("ANYTHING", "123456789012345", False, True),
        ("PROJECT", "a-long-opaque-text", True, False),
        ("NUM_KEYPOINTS", "17", False, False),
        ("CUDA_VISIBLE_DEVICES", "0,1,2,3", False, False),
        ("RATE", "3.25e-4", False, False),
        ("KEY_FILE", __file__, False, False),
    ],
)
def test_what_may_be_a_secret(name, value, known_use, secret):
    assert may_be_secret(name, value, known_use) == secret


def test_a_launcher_that_would_write_a_secret_to_its_script_is_refused(cli):
    launcher = "hydra/launcher=submitit_slurm 'hydra.launcher.setup=[${oc.env:MY_TOKEN}]'"
    assert "would save MY_TOKEN" in cli(f"train -m {CLASSIFIER} {launcher}", 2).err and not Path("outputs").exists()
