import csv
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from framework.config.overrides import parse
from framework.runs.run import Run
from framework.runs.sweep import Sweep
from framework.workflows.sweeps import jobs, processes, search
from tests.support import CLASSIFIER, DEMO, assert_same_run, data, printed_command, read, start, tiny
from tests.support.sweeps import fake_run

BASE = f"{CLASSIFIER} {DEMO} validate=none"
LOG = "+callbacks.log={_target_:keras.callbacks.CSVLogger,filename:log.csv}"


def test_every_job_is_planned_before_any_starts(cli):
    assert "max_delta=7" in cli(f"train -m {BASE} augment.brightness.max_delta=0.1,7 hydra.sweep.dir=sweep", 2).err
    assert not Path("sweep").exists()


def test_a_sweep_says_each_thing_once_and_offers_a_setting_with_an_interval_that_can_be(cli, monkeypatch):
    def run_process(arguments, config, hopeless, modules_in, log):
        folder, momentum, seed = Path("sweep", arguments[3]), config["optimizer"]["momentum"], config["seed"]
        fake_run(folder, config, 0.8 if momentum == 0.9 else 0.6 + seed / 6)
        data.write(str(folder / "check.json"), '{"findings": [{"code": "odd_code", "message": "only here"}]}')
        log.write_text("train: 6 steps\nwarning: the same in every job\n")
        return 0

    monkeypatch.setattr(jobs, "run_process", run_process)
    monkeypatch.setattr("framework.cli.hydra_app.launch_sweep", lambda _, sweep, *__: jobs.run_in_turn(sweep, range(4)))
    result = cli(f"train -m {CLASSIFIER} {DEMO} optimizer.momentum=0.9,0.5 seed=1,2 hydra.sweep.dir=sweep")
    assert [result.err.count(text) for text in ("read data.demo", "the same in every", "odd_code", "->")] == [
        1,
        1,
        1,
        4,
    ]
    assert len((result.err + result.out).splitlines()) < 32
    document = read("sweep/compare.json")
    assert document["groups"][0]["interval"] == pytest.approx([-0.8, 0.2])
    assert document["conclusion"].startswith("optimizer.momentum=0.5 scored best, with accuracy 0.85")
    assert "momentum=0.5" in document["rerun_best"] and "seed" not in document["rerun_best"]


@pytest.mark.slow
def test_jobs_equal_lone_runs_and_an_interrupted_sweep_finishes(cli):
    process = start(f"train -m {tiny()} {LOG} optimizer.learning_rate=0.005,1e6,0.01 hydra.sweep.dir=sweep")
    while not Path("sweep/1/check.json").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(signal.SIGTERM)
    said = process.communicate()[1]
    again = printed_command(said)
    assert said.count("read data.numpy") == 1 and "job 0: optimizer.learning_rate=0.005 -> accuracy" in said
    assert "train: 6 steps" in Path("sweep/job-logs/0.log").read_text() and "train: 6 steps" not in said
    assert again == "resume sweep --trust" and not Run("sweep/2").exists
    resumed = cli(again)
    text = resumed.out
    assert "job 1: optimizer.learning_rate=1000000.0 -> halted\n  error: " in said + resumed.err
    assert Path("sweep/0/log.csv").read_text() != Path("sweep/2/log.csv").read_text()
    assert [read(f"sweep/{job}/manifest.json")["status"] for job in range(3)] == ["finished", "halted", "finished"]
    assert "sweep/1: halted" in text and all(Path(f"sweep/compare.{kind}").exists() for kind in ("csv", "json", "html"))
    assert [line["batch_digest"] for line in read("sweep/0/steps.jsonl")] == [
        line["batch_digest"] for line in read("sweep/2/steps.jsonl")
    ]
    group = next(group for group in read("sweep/compare.json")["groups"] if group["runs"][0]["path"] == "sweep/2")
    cli(f"{group['rerun']} hydra.run.dir=alone")
    assert_same_run("sweep/2", "alone")


@pytest.mark.slow
def test_a_launchers_job_saves_when_its_time_is_up_and_goes_on_once_requeued():  # joblib: see test_ablation.py
    warner = "+callbacks.warn={_target_:keras.callbacks.LambdaCallback,on_epoch_end:tests.support.launchers.warn_once}"
    launcher = "hydra/launcher=submitit_local hydra.sweep.dir=sweep"
    process = start(f"train -m {tiny('linear')} eval.every=2 {warner} seed=1 {launcher}")
    output = process.communicate()
    assert process.returncode == 0, output
    assert [(run["seed"], run["status"]) for run in read("sweep/compare.json")["groups"][0]["runs"]] == [
        (1, "finished")
    ]
    log = "".join(path.read_text() for path in Path("sweep/job-logs").iterdir())
    (saved,) = re.findall(r"stopped after step (\d), and saved", log)
    assert f"from step {saved}" in log and Path("sweep/0/steps.jsonl").read_text().count("\n") == 6


@pytest.mark.parametrize(("typed", "passed"), [([], 20), (["hydra.launcher.max_num_timeout=0"], 0)])
def test_slurm_jobs_may_be_requeued_unless_the_user_says_otherwise(cli, monkeypatch, typed, passed):
    launched = []
    monkeypatch.setattr("framework.cli.launcher.launch", lambda _, arguments: launched.extend(arguments))
    cli(f"train -m {BASE} seed=1 hydra/launcher=submitit_slurm {' '.join(typed)}", 3)
    assert [one for one in launched if "max_num_timeout" in one] == [f"hydra.launcher.max_num_timeout={passed}"]


@pytest.mark.charts
def test_compare_pairs_by_seed_and_says_what_is_noise(cli):
    scores = {"=base": [0.5, 0.7, 0.9], "steady": [0.52, 0.721, 0.919], "lucky": [0.8, 0.6, 0.85]}
    for number, (name, own) in enumerate(scores.items()):
        for seed, score in enumerate(own):
            fake_run(f"runs/{number}{seed}", {"seed": seed, "model": {"name": name, "same": 1}}, score)
    document = cli("compare runs --json --out out").json
    assert [(group["settings"], group["verdict"]) for group in document["groups"]] == [
        ({"model.name": "lucky"}, "within noise"),
        ({"model.name": "steady"}, "better"),
        ({"model.name": "=base"}, "baseline"),
    ]
    assert document["groups"][1]["interval"] == pytest.approx([0.02 - 0.002484, 0.02 + 0.002484], abs=1e-6)
    assert "within noise" in document["conclusion"] and "runs/20" in shlex.split(document["rerun_best"])
    assert [row[1] for row in csv.reader(Path("out/compare.csv").read_text().splitlines())] == [
        "model.name",
        "lucky",
        "steady",
        "'=base",
    ]
    assert "one seed cannot tell" in cli("compare runs/00 runs/10").out


def test_compare_ranks_by_the_runs_own_score_and_its_direction(cli):
    for width, scores in {1: [0.5, 0.7, 0.9], 2: [0.4, 0.61, 0.79]}.items():
        for seed, score in enumerate(scores):
            fake_run(
                f"runs/{width}{seed}", {"seed": seed, "model": {"width": width}}, score, metric="loss", direction="min"
            )
    document = cli("compare runs --json").json
    assert [(group["settings"], group["verdict"]) for group in document["groups"]] == [
        ({"model.width": 2}, "better"),
        ({"model.width": 1}, "baseline"),
    ]
    assert document["metric"] == "loss" and "runs/20" in shlex.split(document["rerun_best"])
    fake_run("runs/other", {"seed": 0}, 0.5)
    assert "accuracy (max), loss (min)" in cli("compare runs", 2).err


@pytest.mark.parametrize("value", [1e-05, True, None, "sgd", "null", "7", "a, b", [[8, 16], [0.5]], {"a": ["b c"]}])
def test_a_searched_value_is_printed_as_an_override_that_gives_it_back(value):
    assert parse(f"key={search._as_typed(value)}").value() == value


@pytest.mark.parametrize("metric, direction", [("accuracy", "max"), ("loss", "min")])
def test_a_search_prunes_the_worse_trials_and_survives_a_restart(cli, monkeypatch, metric, direction):
    calls, facts = [], {"metric": metric, "direction": direction}

    def run_apart(sweep, number, hopeless):
        calls.append(number)
        if len(calls) == 3:
            raise KeyboardInterrupt
        job, score = sweep.jobs[number], 0.5 + number / (-10 if direction == "max" else 10)
        fake_run(sweep.run_of(job).folder, job.config, None, [score], **facts)
        if hopeless():
            sweep.note_ending(job, "pruned")
        else:
            fake_run(sweep.run_of(job).folder, job.config, score, **facts)

    monkeypatch.setattr(search, "run_apart", run_apart)
    ranges = "search.ranges.optimizer.learning_rate={low:1e-4,high:1e-2,log:true}"
    ranges += " search.ranges.model.width={choices:[0.25,0.5]} eval.metric=" + metric
    cli(f"train {BASE} {ranges} search.trials=5 search.prune_after=2 hydra.run.dir=sweep", 130)
    cli("resume sweep")
    sweep = Sweep.open(Path("sweep"))
    assert calls == [0, 1, 2, 2, 3, 4] and list(map(sweep.status_of, sweep.jobs)) == ["finished"] * 3 + ["pruned"] * 2
    rates = {job.config["optimizer"]["learning_rate"] for job in sweep.jobs}
    assert len(rates) == 5 and min(rates) >= 1e-4 and max(rates) <= 1e-2
    assert "max_delta=2" in cli(f"train {BASE} search.ranges.augment.brightness.max_delta={{low:0,high:2}}", 2).err


@pytest.mark.slow
def test_a_search_runs_real_jobs_and_a_hopeless_one_is_stopped(cli):
    ranges = "search.ranges.optimizer.learning_rate={low:1e-4,high:1e-2}"
    cli(f"train {tiny()} {ranges} search.trials=1 hydra.run.dir=sweep")
    sweep = Sweep.open(Path("sweep"))
    assert Run("sweep/0").config["optimizer"]["learning_rate"] == float(
        sweep.jobs[0].settings["optimizer.learning_rate"]
    )
    Run("sweep/0").note(status="interrupted")
    jobs.run_apart(sweep, 0, hopeless=lambda: True)
    assert sweep.status_of(sweep.jobs[0]) == "pruned"


FAKE_TENSORFLOW = """
import os, sys, types
print(os.environ["TF_NUM_INTRAOP_THREADS"], file=open("imports", "a"), flush=True)
config = types.SimpleNamespace(list_physical_devices=list)
context = types.SimpleNamespace(_physical_devices=DEVICES, _context_handle=None)
sys.modules["tensorflow.python.eager.context"] = types.SimpleNamespace(context_safe=lambda: context)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(
    "devices, forks, imports, methods",
    [
        (None, "1", ["1", "3"], ["forkserver"] * 3),
        (["GPU"], "1", ["1", "1", "3"], ["forkserver", "spawn"] * 3),
        (None, "0", [], ["spawn"] * 3),
    ],
)
def test_jobs_share_one_import_unless_their_threads_differ_or_forking_is_unsafe(
    monkeypatch, devices, forks, imports, methods
):
    data.write("fakes/tensorflow.py", FAKE_TENSORFLOW.replace("DEVICES", str(devices)))
    data.write("fakes/keras.py", ""), data.write("imports", "")
    monkeypatch.setenv("INTERLOCK_FORK", forks)
    monkeypatch.syspath_prepend("fakes")
    started, start_with = [], processes._start_with
    monkeypatch.setattr(processes, "_start_with", lambda how, *job: started.append(how) or start_with(how, *job))
    statuses = [
        processes.run_process([word], {"runtime": {"threads": threads}}, modules_in=Path("fakes").resolve())
        for word, threads in [("--version", 1), ("nonsense", 1), ("--version", 3)]
    ]
    processes.close_server()
    assert statuses == [0, 2, 0] and Path("imports").read_text().split() == imports
    assert started == methods


@pytest.mark.slow
@pytest.mark.parametrize("forks", ["1", "0"])
def test_a_job_runs_neither_the_callers_script_nor_modules_of_the_working_folder(forks):
    data.write("code/tensorflow.py", FAKE_TENSORFLOW.replace("DEVICES", "None")), data.write("code/keras.py", "")
    data.write("multiprocessing.py", "open('imported', 'w')")
    script = """from pathlib import Path
from framework.workflows.sweeps.processes import run_process
print(run_process(["--version"], {"runtime": {"threads": 1}}, modules_in=Path("code").resolve()))
"""
    command = [sys.executable, data.write("code/unguarded.py", script)]
    variables = os.environ | {"INTERLOCK_FORK": forks, "PYTHONPATH": str(Path(processes.__file__).parents[3])}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout == "0\n" and not Path("imported").exists(), done.stderr
