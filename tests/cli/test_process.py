"""Only the command line sets up the process, and Hydra's job settings wrap the training."""

import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from framework import api
from framework.core.lazy import keras, onednn_is_on, op_threads, tf
from framework.engine.devices.isolation import op_settings_restored, set_op_determinism
from framework.runs.run import Run
from tests.support import keras_code, read, start, tiny

OWN = "tests.support.keras_code"


def printed_by(program):
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "KERAS_"))}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=ours)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_and_planning_set_no_environment_variable():
    program = "import os; before = dict(os.environ); from framework import api\n"
    program += "api.compose('+recipe=classifier', 'runtime.threads=7', 'train.batch_size=1')\n"
    assert printed_by(f"{program}print(dict(os.environ) == before)") == "True"


@pytest.mark.parametrize(
    "config, expected",
    [
        ({"runtime": {"threads": 7}, "train": {"batch_size": 2, "accumulate": 2}}, "7 0 true"),
        ({"runtime": {"onednn": True}, "train": {"batch_size": 1}}, "None 1 true"),
    ],
)
def test_the_command_line_sets_threads_and_keeps_onednn_from_a_batch_of_one(config, expected):
    program = f"import os; from framework.cli.process import set_up_process; set_up_process({config})\n"
    names = ["TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS", "TF_FORCE_GPU_ALLOW_GROWTH"]
    assert printed_by(f"{program}print(*map(os.getenv, {names}))") == expected


@pytest.mark.parametrize(
    "command",
    [
        "train +recipe=classifier task._target_=mine.Task runtime.threads=7 hydra.job.chdir=true",
        "check +recipe=classifier task._target_=mine.Task runtime.threads=7",
        "train data._target_=mine.Source +hydra.job.env_set.TF_NUM_INTRAOP_THREADS=7",
    ],
)
def test_the_process_is_set_up_before_a_users_module_can_import_tensorflow(command):
    seen = "' '.join(map(os.getenv, ['CUDA_VISIBLE_DEVICES', 'TF_NUM_INTRAOP_THREADS']))"
    Path("mine.py").write_text(f"import os; os.write(1, {seen}.encode()); os._exit(0)")
    arguments = [*command.split(), "+hydra.job.env_set.CUDA_VISIBLE_DEVICES=1"]
    assert printed_by(f"from framework.cli.main import main; main({arguments})") == "1 7"


def test_training_from_python_leaves_keras_and_every_seed_alone_and_records_the_real_threads(capsys):
    def afterwards(action):
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(5)
        keras.config.set_dtype_policy("mixed_bfloat16")
        set_op_determinism(False)
        keras.layers.Dense(1)
        action()
        draws = [random.random(), np.random.rand(), float(tf.random.uniform([])), float(keras.random.uniform([]))]
        tf.random.set_seed(None)
        tf.random.uniform([])  # which raises while op determinism is on
        return keras.config.dtype_policy().name, keras.layers.Dense(1).name, draws, dict(os.environ)

    config = api.compose(*shlex.split(tiny()), f"runtime.threads={op_threads() + 1}")
    try:
        with op_settings_restored():
            assert afterwards(lambda: api.train(config, "run")) == afterwards(lambda: None)
    finally:
        keras.config.set_dtype_policy("float32")
    runtime = Run("run").config["runtime"]
    assert (runtime["threads"], runtime["onednn"]) == (op_threads(), onednn_is_on())
    assert "TF_NUM_INTRAOP_THREADS" in capsys.readouterr().err


def test_hydras_environment_folder_and_callbacks_wrap_the_training(cli):
    keras_code.SEEN.clear()
    hydra = f"+hydra.job.env_set.MINE=yes hydra.job.chdir=true +hydra.callbacks.a={{_target_:{OWN}.HydraHooks}}"
    result = cli(f"train {tiny('linear')} +callbacks.a={{_target_:{OWN}.NotesSurroundings}} {hydra} hydra.run.dir=run")
    assert keras_code.SEEN == [
        ("start", "yes", "run", False),
        ("training", "yes", "run", True),
        ("COMPLETED", None, "run", True),
    ]
    assert f"interlock predict {Path('run').resolve()} IMAGES --trust" in result.out
    message = cli(f"train +recipe=classifier seed=x {hydra} hydra.run.dir=bad", 2).err
    assert keras_code.SEEN[-1][0] == "FAILED" and message.startswith("error: seed") and not Path("bad").exists()


@pytest.mark.slow
def test_env_set_comes_before_tensorflow_starts_and_a_sweep_under_chdir_finds_the_users_code():
    Path("mine.py").write_text(f"from {OWN} import linear")
    settings = "+hydra.job.env_set.TF_NUM_INTRAOP_THREADS=3 hydra.job.chdir=true model.fn=mine.linear"
    for where, run in (("hydra.run.dir=run", "run"), ("-m seed=1 hydra.sweep.dir=sweep", "sweep/0")):
        process = start(f"train {tiny()} {settings} {where}")
        assert (process.communicate(), process.returncode)[1] == 0
        assert Run(run).config["runtime"]["threads"] == 3 and read(f"{run}/manifest.json")["status"] == "finished"
