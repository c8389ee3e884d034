import csv
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from framework.core.errors import ConfigError
from framework.core.lazy import keras, tf
from framework.runs.run import Run
from framework.runs.trust import needs_trust, refuse_writing_elsewhere
from framework.workflows.sweeps.jobs import planned
from tests.support import assert_same_run, building, keras_code, printed_command, read, slow, tiny

OWN = "tests.support.keras_code"
LOG = "+callbacks.log={_target_:keras.callbacks.CSVLogger,filename:log.csv}"


def test_hooks_get_each_line_and_each_evaluation_with_its_weights_and_change_nothing(cli):
    keras_code.SEEN.clear()
    overrides = f"{tiny('linear')} eval.every=4 eval.metric=loss"
    cli(f"train {overrides} +callbacks.mine={{_target_:{OWN}.Recorder}} hydra.run.dir=run")
    seen, lines, run = keras_code.SEEN[:], read("run/steps.jsonl"), Run("run")
    assert [f"{kind}{number}" for kind, number, *_ in seen] == [
        *("batch0", "batch1", "batch2", "batch3", "epoch0", "batch0", "batch1", "epoch1", "endNone")
    ]
    assert [logs for kind, _, logs, _ in seen if kind == "batch"] == lines
    epochs = {logs["step"]: (logs, weights) for kind, _, logs, weights in seen if kind == "epoch"}
    for scores in run.evaluations:
        logs = epochs[scores["step"]][0]
        assert (logs["val_loss"], logs["val_accuracy"]) == (scores["loss"], scores["accuracy"])
    assert epochs[6][0]["loss"] == pytest.approx(np.mean([line["loss"] for line in lines[4:]]))
    assert np.array_equal(seen[6][3][0], run.checkpoints.latest().arrays["model/net/last/kernel"])
    assert np.array_equal(epochs[run.best().step][1][0], run.best().arrays["model/net/last/kernel"])
    assert cli("reproduce run --trust --json").json["identical"] and len(keras_code.SEEN) == len(seen)


def test_a_log_goes_on_after_a_resume_and_a_saved_model_stays_the_best(cli):
    saver = "+callbacks.save={_target_:keras.callbacks.ModelCheckpoint,filepath:best.keras,save_best_only:true}"
    rising = "optimizer=sgd optimizer.schedule=stepped optimizer.warmup=0"
    rising += " optimizer.learning_rate=0.01 optimizer.milestones=[[0.5,300]]"
    building.stopped(f"{tiny('linear')} eval.every=2 eval.metric=loss {rising} {LOG} {saver}")
    cli("resume run --trust")
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [(row["epoch"], float(row["val_loss"])) for row in rows] == [
        (str(epoch), scores["loss"]) for epoch, scores in enumerate(read("run/evaluations.jsonl"))
    ]
    best = Run("run").best()
    assert len(rows) == 3 and best.step == 2
    assert np.array_equal(keras.saving.load_model("best.keras").get_weights()[0], best.arrays["model/net/last/kernel"])


def test_kerass_own_observers_follow_a_run_that_is_moved_and_resumed(cli):
    keras_code.SEEN.clear()
    callbacks = {
        "board": "TensorBoard,log_dir:'{run}/board',histogram_freq:1,update_freq:1,write_steps_per_second:true",
        "save": "ModelCheckpoint,filepath:'{run}/{epoch}.weights.h5',save_weights_only:true,monitor:loss",
        "named": f"LambdaCallback,on_epoch_end:{OWN}.note_epoch",
        "bound": f"LambdaCallback,on_epoch_end:{{_target_:{OWN}.note_epoch,_partial_:true,tag:bound}}",
        "nan": "TerminateOnNaN",
        "bar": "ProgbarLogger",
    }
    added = " ".join(f'"+callbacks.{name}={{_target_:keras.callbacks.{rest}}}"' for name, rest in callbacks.items())
    building.stopped(f"{tiny('linear')} eval.every=2 {added}").folder.rename("moved")
    cli("resume moved --trust")
    assert [(tag, epoch) for epoch in range(3) for tag in ("epoch", "bound")] == keras_code.SEEN
    assert sorted(path.name for path in Path("moved").glob("*.h5")) == [f"{epoch}.weights.h5" for epoch in (1, 2, 3)]
    model = keras_code.linear((4, 4, 3), 3)
    model.load_weights("moved/3.weights.h5")
    assert np.array_equal(model.get_weights()[0], Run("moved").best().arrays["model/net/last/kernel"])

    def curve(folder, tag):
        events = EventAccumulator(f"moved/board/{folder}").Reload().Tensors(tag)
        return {event.step: float(tf.make_ndarray(event.tensor_proto)) for event in events}

    scored, lines = read("moved/evaluations.jsonl"), read("moved/steps.jsonl")
    assert curve("validation", "epoch_loss") == pytest.approx({n: line["loss"] for n, line in enumerate(scored)})
    assert curve("train", "batch_loss") == pytest.approx({line["step"]: line["loss"] for line in lines})


def test_in_a_sweep_each_job_gets_files_of_its_own():
    elsewhere = "+callbacks.save={_target_:keras.callbacks.ModelCheckpoint,filepath:/models/a.keras}"
    plan = building.plan(f"+recipe=classifier {LOG} {elsewhere} +callbacks.b={{_target_:keras.callbacks.TensorBoard}}")
    log, save, board = planned(plan.config(), "")["callbacks"].values()
    assert (log["filename"], save["filepath"], board["log_dir"]) == ("{run}/log.csv", "/models/a.keras", "{run}/logs")


@pytest.mark.parametrize(
    "settings, words",
    [
        ("keras.callbacks.EarlyStopping", "train.patience"),
        ("keras.callbacks.ReduceLROnPlateau", "optimizer.schedule"),
        ("keras.callbacks.LearningRateScheduler", "optimizer.schedule"),
        ("keras.callbacks.BackupAndRestore", "train.checkpoint_every"),
        ("keras.callbacks.SwapEMAWeights", "optimizer.average"),
        ("keras.callbacks.CSVLogger,filenam:a", "callbacks.x.filename?"),
        ("keras.callbacks.CSVLogger", "must state filename"),
        ("keras.callbacks.ModelCheckpoint,filepath:a.txt", ".keras"),
        ("keras.callbacks.LambdaCallback,on_epoch_ned:a.b", "on_epoch_end?"),
        ("keras.utils.get_file", "is not a Keras Callback"),
    ],
)
def test_a_callback_that_steers_or_cannot_be_made_is_refused_by_the_plan(cli, settings, words):
    assert words in cli(f"train +recipe=classifier +callbacks.x={{_target_:{settings}}}", 2).err


@pytest.mark.parametrize(
    "how, words",
    [
        ("stop", "train.patience"),
        slow("rate", "optimizer.schedule"),
        slow("freeze", "model.freeze"),
        slow("dropout", "sets dropout.rate"),
        slow("fail", "keras_code.py"),
    ],
)
def test_a_users_callback_that_steers_or_fails_stops_the_run(cli, how, words):
    steers = f"+callbacks.mine={{_target_:{OWN}.Steers,how:{how}}}"
    assert words in cli(f"train {tiny()} eval.every=2 {steers} hydra.run.dir=run", 2).err
    assert Run("run").checkpoints.latest().step == 2


@pytest.mark.slow
def test_weights_that_a_callback_changed_never_reach_the_run_and_the_printed_command_goes_on(cli):
    overrides = f"{tiny('linear')} eval.every=2"
    message = cli(f"train {overrides} +callbacks.mine={{_target_:{OWN}.Steers,how:weights}} hydra.run.dir=run", 2).err
    assert "changes the weights" in message
    cli(printed_command(message))
    cli(f"train {overrides} hydra.run.dir=whole")
    assert_same_run("run", "whole")
    assert Run("run").config["callbacks"] == {}


@pytest.mark.parametrize(
    "config, needed",
    [
        ({"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": "logs/a.csv"}}}, False),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": "../a.csv"}}}, True),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": ".profile"}}}, True),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.RemoteMonitor"}}}, True),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": "{run}/a.csv"}}}, False),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": "{run}/../a.csv"}}}, True),
        ({"callbacks": {"a": {"_target_": "keras.callbacks.LambdaCallback", "on_epoch_end": "mine.hook"}}}, True),
        ({"callbacks": {"a": {"_target_": "mine.Callback"}}}, True),
        ({"metrics": {"a": {"_target_": "keras.metrics.MeanMetricWrapper", "fn": "mine.metric"}}}, True),
        ({"optimizer": {"keras": {"_target_": "keras.optimizers.Lion"}}}, False),
        ({"optimizer": {"keras": {"learning_rate": {"_target_": "mine.Schedule"}}}}, True),
        ({"optimizer": {"keras": {"parts": [{"_target_": "mine.Part"}]}}}, True),
    ],
)
def test_trust_covers_code_at_any_depth_and_files_elsewhere(config, needed):
    assert needs_trust(config) == needed


def test_a_saved_callback_writes_elsewhere_only_with_trust():
    saved = {"callbacks": {"a": {"_target_": "keras.callbacks.CSVLogger", "filename": "../a.csv"}}}
    with pytest.raises(ConfigError, match="--trust"):
        refuse_writing_elsewhere(saved, saved["callbacks"], trust=False)
    refuse_writing_elsewhere(saved, saved["callbacks"], trust=True)
    refuse_writing_elsewhere({}, saved["callbacks"], trust=False)  # the user has just typed it
