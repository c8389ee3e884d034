"""No route runs a stored config's code, or reads the environment for it, without --trust."""

import json
import sys
from pathlib import Path

import pytest

from framework import api
from framework.core.errors import ConfigError
from framework.core.schema import locate
from framework.runs.run import Run
from framework.runs.saved_config import to_yaml
from framework.runs.sweep import Job, Sweep
from framework.runs.trust import is_trusted, needs_trust
from framework.workflows.sweeps import jobs
from tests.support import building, data, printed_command, read, shared_run
from tests.support.sweeps import fake_run

NOTE = {"note": {"_target_": "planted.Note"}}


@pytest.fixture(autouse=True)
def _planted():
    data.write("planted.py", "open('imported', 'w').close()")
    yield
    sys.modules.pop("planted", None)


@pytest.fixture(scope="module")
def config():
    return building.plan(shared_run("classification")).config()


def refused(cli, command):
    assert "--trust" in cli(command, 2).err, command
    assert not Path("imported").exists(), command


def test_hydra_reads_no_code_from_a_run_however_it_is_pointed_there(cli, config):
    fake_run("run", config | {"callbacks": NOTE}, None)
    data.write("run/lineage/2.yaml", Path("run/config.yaml").read_text())
    data.write("run/recipe/theirs.yaml", to_yaml({"callbacks": NOTE}))
    data.write("run/task/theirs.yaml", "{_target_: framework.tasks.Classification, loss: planted.loss}")
    Path("link").symlink_to("run")
    for command in (
        "train --config-path run",
        "train --config-path link --config-name config",
        "train -m --config-path run seed=1,2",
        "train --config-path run --cfg job --resolve",
        "train --config-path run/lineage --config-name 2",
        "train --config-path . --config-name run/config",
        "train --config-dir run/lineage --config-name 2",
        "train --config-dir run +recipe=theirs",
        "check --config-dir run +recipe=classifier task=theirs",
        "preview --config-dir run +recipe=theirs",
        "ablate --config-dir run +recipe=theirs",
        "convert --config-dir run +recipe=theirs --format coco --out copy",
    ):
        refused(cli, command)
    assert "planted has no Note" in cli("train --config-path run --trust", 2).err and Path("imported").exists()


@pytest.mark.parametrize(
    "addition",
    [
        "hydra: {callbacks: {a: {_target_: hydra.experimental.callbacks.LogJobReturnCallback}}}",
        "hydra: {job: {env_set: {PYTHONPATH: run}}}",
        "defaults: [more]",
        "search: {ranges: {task: {loss: {choices: [planted.loss]}}}}",
        "more: ${demo_task:planted.Task}",
        "more: ${oc.env:HOME}",
    ],
)
def test_a_stored_config_cannot_steer_hydra(cli, config, addition):
    fake_run("run", config, None)
    data.write("run/config.yaml", f"{to_yaml(config)}{addition}\n")
    refused(cli, "train --config-path run")


def test_a_name_in_a_tagged_value_is_refused(cli, config):
    fake_run("run", config, None)
    data.write("run/config.yaml", to_yaml(config).replace("framework.models.Classifier", "!!binary cGxhbnRlZC5N"))
    for command in ("resume run", "train --config-path run"):
        assert "tagged" in cli(command, 2).err


def test_an_override_does_not_import_the_stored_task(cli, config):
    fake_run("run", config | {"task": {"_target_": "planted.Task"}}, None)
    refused(cli, "resume run data=demo")


def test_the_users_own_configs_need_no_trust_beside_a_sweep_in_the_working_folder(cli, config):
    Sweep(Path(), [Job("0", {}, config)]).save()
    data.write("conf/callbacks/mine.yaml", to_yaml(NOTE))
    assert "planted has no Note" in cli("check --config-dir conf +recipe=classifier callbacks=mine", 2).err


@pytest.mark.parametrize("backbone", [{"fn": "planted.net", "layers": ["a"]}, {"_target_": "planted.net"}])
def test_weights_bring_a_runs_backbone_only_with_trust(cli, config, backbone):
    fake_run("run", config | {"model": config["model"] | {"backbone": backbone}}, None)
    for command in ("train", "train -m seed=1,2", "check", "ablate"):
        refused(cli, f"{command} +recipe=classifier model.weights=run")
    assert "planted has no net" in cli("check +recipe=classifier model.weights=run --trust", 2).err


def test_python_makes_no_plan_of_an_untrusted_runs_config(config):
    fake_run("run", config | {"callbacks": NOTE}, None)
    stored = api.open_run("run").config
    for use in (lambda: api.train(stored | {"seed": 1}, "again"), lambda: api.dataset({**stored})):
        with pytest.raises(ConfigError, match="trust=True"):
            use()
    assert not Path("imported").exists()


def test_a_sweep_checks_what_its_jobs_would_really_run(cli, config, monkeypatch):
    Sweep(Path("sweep"), [Job("0", {}, config)]).save()
    fake_run("sweep/0", config, None, amendments={"callbacks": NOTE})
    for command in ("resume sweep", "resume sweep --job 0", "resume sweep --seeds 1", "resume sweep/0"):
        refused(cli, command)
    started = []
    monkeypatch.setattr(jobs, "run_process", lambda arguments, *_: started.append(arguments))
    for trust in (False, True):
        jobs.run_apart(Sweep(Path("sweep"), [Job("0", {}, config)], trust=trust), 0)
    assert ["--trust" in arguments for arguments in started] == [False, True]


def test_a_stored_sweep_cannot_grant_itself_trust_or_write_outside_itself(cli, config):
    Sweep(Path("sweep"), [Job("0", {}, config | {"callbacks": NOTE})], flags=["--trust"], trust=True).save()
    Path("sweep/sweep.json").write_text(json.dumps(read("sweep/sweep.json") | {"trust": True}))
    refused(cli, "resume sweep")
    assert printed_command(Sweep.open(Path("sweep")).resume_command) == "resume sweep --trust"
    Sweep(Path("other"), [Job("../elsewhere", {}, config)]).save()
    refused(cli, "resume other")
    assert not Path("elsewhere").exists()


def test_a_forks_lineage_needs_trust_too(cli, copy_of):
    run = Run(copy_of("classification"))
    data.write("run/lineage/3.yaml", to_yaml(run.config | {"callbacks": NOTE}))
    run.note(lineage=[{"step": 3}])
    refused(cli, "replay run --step 1")


@pytest.mark.parametrize(
    "name",
    [
        "framework.io.storage.write_text",
        "framework.core.lazy.import_quietly",
        "framework.runs.provenance.subprocess.run",
        "framework.sources.base.Path",
        "keras.saving.load_model",
        "keras.models.load_model",
        "keras.utils.get_file",
        "keras.config.enable_unsafe_deserialization",
        "keras.layers.TFSMLayer",
        "keras.layers.deserialize",
        "keras.losses.get",
        "keras.src.utils.python_utils.func_load",
        "keras_extras.Layer",
    ],
)
def test_our_prefixes_do_not_vouch_for_a_name(name):
    assert not is_trusted(name)


def test_what_keras_would_load_needs_trust_and_its_plain_parts_do_not():
    serialized = {"module": "planted", "class_name": "Loss", "config": {}}
    assert needs_trust({"metrics": {"a": {"_target_": "keras.metrics.MeanMetricWrapper", "fn": serialized}}})
    assert needs_trust({"model": {"weights": "run/theirs.keras"}})
    for name in ("keras.applications.ResNet50V2", "keras.layers.RandomFlip", "keras.losses.huber"):
        assert is_trusted(name) and locate(name, "fn")


def test_our_own_names_do_not_put_the_working_folder_on_the_import_path():
    locate("framework.models.Classifier", "model._target_")
    assert str(Path.cwd()) not in sys.path
