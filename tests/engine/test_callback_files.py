from pathlib import Path

import numpy as np
import pytest

from framework.core.errors import ConfigError
from framework.core.lazy import keras
from framework.engine.train.callback_files import CallbackFiles
from framework.models import Classifier, Problem
from tests.support import tiny


def test_a_logger_replaces_an_earlier_runs_file_but_not_the_users(cli):
    command = f"train {tiny('linear')} '+callbacks.log={{_target_:keras.callbacks.CSVLogger,filename:log.csv}}'"
    cli(f"{command} hydra.run.dir=first")
    CallbackFiles({"log": keras.callbacks.CSVLogger("log.csv")}, Path("second")).claim()
    Path("log.csv").write_text("mine")
    assert "log.csv would be lost" in cli(f"{command} hydra.run.dir=second", 2).err
    assert Path("log.csv").read_text() == "mine"


def test_every_file_that_a_checkpoints_name_may_stand_for_is_claimed():
    Path("model-07.keras").write_text("mine")
    with pytest.raises(ConfigError, match=r"model-07\.keras would be lost"):
        CallbackFiles({"save": keras.callbacks.ModelCheckpoint("model-{epoch:02d}.keras")}, Path("run")).claim()


def test_a_saved_network_loads_in_keras():
    model = Classifier(width=0.25).build(
        Problem(kind="classification", size=(8, 8), channels=3, class_names=("a", "b"))
    )
    model.save("best.keras")
    pixels = np.ones((2, 8, 8, 3), np.float32)
    np.testing.assert_array_equal(keras.saving.load_model("best.keras")(pixels), model(pixels))
