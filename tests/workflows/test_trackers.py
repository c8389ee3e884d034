"""Against a real MLflow store on disk, and W&B offline."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.runs.run import Run
from framework.trackers import Mlflow
from framework.trackers.base import _Copier, tracking
from framework.trackers.services import mlflow_key
from tests.support import building, read, tiny


@pytest.fixture(autouse=True)
def _local_and_quiet(monkeypatch, tmp_path):
    settings = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/store.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    settings |= {"DO_NOT_TRACK": "true", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    settings |= dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), str(tmp_path / "home"))
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
def test_a_resumed_run_carries_on_in_the_same_tracked_runs(cli):
    import mlflow
    import wandb

    odd_key = "'+metrics={top@2:{_target_:keras.metrics.TopKCategoricalAccuracy,k:2}}'"
    building.stopped(f"{tiny()} callbacks=[mlflow,wandb] {odd_key}")
    client, known_as = mlflow.MlflowClient(), read("run/mlflow.json")["id"]
    assert client.get_run(known_as).info.status == "KILLED"
    assert "is behind" not in cli("resume run --trust").err
    wandb.teardown()

    (tracked,) = client.search_runs([client.get_experiment_by_name("interlock").experiment_id])
    curve = sorted((point.step, point.value) for point in client.get_metric_history(known_as, "loss"))
    assert curve == [(line["step"], line["loss"]) for line in read("run/steps.jsonl")]
    assert (tracked.info.status, tracked.data.params["train.steps"]) == ("FINISHED", "6")
    assert tracked.data.metrics["best_accuracy"] == read("run/metrics.json")["accuracy"]
    assert tracked.data.metrics[mlflow_key("best_top@2")] == read("run/metrics.json")["top@2"]
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(known_as)]

    first, second = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert first.name == second.name == f"run-{read('run/wandb.json')['id']}.wandb"
    assert b"grad_norm" in first.read_bytes() and b"best_accuracy" in second.read_bytes()
    assert list(second.parent.rglob("report*.html"))


@pytest.mark.slow
@given(st.sets(st.text("a. /:(é\n", min_size=1) | st.text("ab", min_size=249, max_size=252), max_size=8))
def test_mlflow_takes_every_key_and_no_two_become_one(names):
    from mlflow.utils.validation import _validate_param

    for key in map(mlflow_key, names):
        _validate_param(key, "")
    assert len(set(map(mlflow_key, names))) == len(names) and mlflow_key("val_a/b: c.d") == "val_a/b: c.d"


def test_a_tracker_that_fails_refuses_the_start_but_never_ends_a_run(copy_of, monkeypatch, capsys):
    run = Run(copy_of("classification"))
    monkeypatch.setattr(Mlflow, "open", lambda *_: 1 / 0)
    with pytest.raises(Exception, match=r"cannot reach mlflow(.|\n)*~callbacks.mlflow"), tracking(run, Mlflow()):
        pass
    monkeypatch.setattr(Mlflow, "open", lambda *_: type("Broken", (), {"id": "a", "log": lambda *_: 1 / 0})())
    with tracking(run, Mlflow()):
        pass
    assert "mlflow is behind the run" in capsys.readouterr().err and read("run/mlflow.json")["steps"] == 0


def test_each_line_is_parsed_once_and_sent_once_even_if_the_file_is_cut_back(monkeypatch):
    run, sent, parsed = Run("."), [], []
    copier = _Copier(run, SimpleNamespace(package="own", open=lambda *_: SimpleNamespace(id="a", log=sent.extend)))
    counting = SimpleNamespace(loads=lambda line: parsed.append(line) or json.loads(line))
    monkeypatch.setattr("framework.trackers.base.json", counting)
    text = "".join(f'{{"step": {step}, "loss": 0.5}}\n' for step in (1, 2, 3))
    for written in (text[:30], text, text):
        run.steps.path.write_text(written)
        copier.copy()
    assert len(parsed) == 3
    run.steps.keep_until(1)
    for step in (2, 3, 4):
        run.steps.append({"step": step, "loss": 0.12345})
    copier.copy()
    assert [step for step, _ in sent] == [1, 2, 3, 4]


def test_a_missing_client_names_its_extra(cli, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda *_: None)
    assert '".[wandb]"' in cli("train +recipe=classifier callbacks=wandb", 2).err
