import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from framework.core.errors import ConfigError
from framework.core.lazy import tf
from framework.engine.devices import devices
from framework.engine.devices.cluster import slurm_addresses
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.devices.isolation import op_settings_restored
from framework.engine.devices.rendezvous import rendezvous
from framework.engine.train.prefetching import as_it_is, prefetched, sending_to, traced_for
from framework.engine.train.step import TrainStep
from framework.index.pixels import scan as pixels
from framework.pipeline.batch import Batch, model_inputs
from framework.plan.resolved import ResolvedPlan
from framework.runs.run import Run
from framework.workflows.speed import Speed, tuning
from framework.workflows.train import train
from tests.support import CLASSIFIER, DEMO, TASKS, assert_same_run, building, data, read, start, tiny

MIRRORED = "runtime.strategy=mirrored"
KERAS_ADAM = "+optimizer.keras={_target_:keras.optimizers.AdamW,global_clipnorm:0.5}"
SYNCED = "runtime.sync_batch_norm=true"
WORKERS = "runtime.strategy=multi_worker runtime.timeout=60"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def tf_configs():
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}) for rank in range(2)]


def workers(command):
    return [start(command, env=os.environ | {"TF_CONFIG": config}) for config in tf_configs()]


def slurm_tasks(command):
    """With the variables that `srun` sets."""
    step = {"JOB_ID": os.getpid(), "STEP_NODELIST": "127.0.0.1", "STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": 2}
    settings = [{f"SLURM_{name}": str(value) for name, value in (step | {"PROCID": rank}).items()} for rank in (0, 1)]
    return [start(command, env=os.environ | own) for own in settings]


def ended(processes, status=0):
    try:
        messages = [process.communicate(timeout=600)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), messages
    return messages


def traced(train_step, batch):
    return train_step.traced(train_step.replicas.shares(model_inputs(batch))).graph.get_operations()


def asserting_loss(truth, logits):
    return tf.reduce_sum(tf.square(tf.debugging.check_numerics(logits, "not mine") - truth), -1)


def column(run, key):
    return [line[key] for line in read(f"{run}/steps.jsonl")]


@pytest.mark.slow
def test_one_device_two_devices_and_two_workers_agree(cli):
    overrides = f"{TASKS['segmentation']} {DEMO} {SYNCED} optimizer=sgd"
    cli(f"train {overrides} hydra.run.dir=one")
    processes = slurm_tasks(f"train {overrides} {WORKERS} hydra.run.dir=workers")
    cli(f"train {overrides} runtime.strategy=mirrored hydra.run.dir=two")
    ended(processes)
    for run in ("two", "workers"):
        assert read(f"{run}/manifest.json")["devices"]["replicas"] == 2
        assert column(run, "batch_digest") == column("one", "batch_digest")
        assert column(run, "loss") == pytest.approx(column("one", "loss"), rel=5e-3)
        matrices = [np.sum(read(f"{own}/metrics.json")["confusion_matrix"], 1) for own in (run, "one")]
        np.testing.assert_array_equal(*matrices)
    assert np.array_equal(*(np.load(f"{run}/snapshots/step-000000006.npz")["image"] for run in ("one", "workers")))


@pytest.mark.slow
def test_a_nan_on_the_second_worker_stops_both_and_is_named():
    x = data.floats(16, 8, 8, 3)
    overrides = f"{CLASSIFIER} {data.hdf5('a.h5', {'x': x, 'y': np.arange(16) % 2})} data.val_fraction=0 validate=none"
    record = building.pipeline(overrides).sampler.records_at(range(7, 8))[0]  # the last slot of step 2
    x[record, 0, 0, 0] = np.nan
    data.hdf5("b.h5", {"x": x, "y": np.arange(16) % 2})
    messages = ended(workers(f"train {overrides} data.root=b.h5 {WORKERS} hydra.run.dir=run"), 4)
    assert all(f"b.h5#{record}" in message for message in messages) and column("run", "step") == [1]
    assert read("run/incidents/2/incident.json")["stage"] == "read"


@pytest.mark.parametrize("rank, words", [(0, "no word from 127.0.0.1"), (1, "has not gathered")])
def test_a_worker_whose_peer_never_starts_gives_up(cli, monkeypatch, rank, words):
    monkeypatch.setenv("TF_CONFIG", tf_configs()[rank])
    assert words in cli(f"train {CLASSIFIER} {DEMO} {WORKERS} runtime.timeout=0.02 hydra.run.dir=run", 6).err
    assert not Run("run").exists


def test_the_rendezvous_names_who_is_missing_and_lets_nobody_go_on():
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        chief, other = (pool.submit(rendezvous, addresses, rank, 2) for rank in (0, 1))
        assert f"no word from {addresses[2]}." in str(chief.exception()) and other.exception().exit_status == 6
        assert list(pool.map(lambda rank: rendezvous(addresses, rank, 20), (2, 1, 0))) == [None] * 3


def test_a_port_that_is_taken_or_missing_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="cannot listen"):
        rendezvous([f"127.0.0.1:{taken.getsockname()[1]}", "127.0.0.1:1"], 0, 1)
    with pytest.raises(ConfigError, match="HOST:PORT"):
        rendezvous(["127.0.0.1", "127.0.0.1"], 0, 1)


@pytest.mark.slow
def test_a_killed_worker_ends_the_others_and_the_run_resumes_exactly():
    overrides = f"{tiny()} train.steps=80 train.checkpoint_every=4 {WORKERS}"
    chief, other = workers(f"train {overrides} hydra.run.dir=run")
    while Run("run").steps.last_step() < 6:
        assert chief.poll() is None, chief.communicate()
        time.sleep(0.01)
    other.kill()
    other.communicate()
    whole = workers(f"train {overrides} hydra.run.dir=whole")  # while the chief waits
    (message,) = ended([chief], 6)
    ended(whole)
    assert "interlock resume run" in message and "Traceback" not in message
    ended(workers("resume run --trust"))
    assert_same_run("whole", "run")


@pytest.mark.parametrize("more", ["", KERAS_ADAM])
def test_between_devices_only_collectives_carry_more_than_a_few_numbers(more):
    train_step, batch = building.step_and_batches(f"{tiny()} {MIRRORED} {more}")
    operations, weights = traced(train_step, batch), sum(train_step.network.weights.sizes)
    sums = [op for op in operations if op.type == "CollectiveReduceV2" and op.inputs[0].shape.num_elements() > weights]
    assert sorted(op.device[-5:] for op in sums) == ["CPU:0", "CPU:1"]
    arguments = tf.nest.flatten((train_step.states, train_step.replicas.shares(model_inputs(batch))))
    inputs = [op for op in operations if op.type == "Placeholder"]
    homes = {op: op.device for op in operations} | dict(
        zip(inputs, (one.backing_device for one in arguments), strict=False)
    )
    crossing = [
        tensor
        for op in operations
        for tensor in op.inputs
        if tensor.dtype != tf.resource and {homes[op][-5:], homes[tensor.op][-5:]} == {"CPU:0", "CPU:1"}
    ]
    assert all(tensor.shape.num_elements() <= 3 for tensor in crossing), crossing


@pytest.mark.parametrize("more", ["", f"{KERAS_ADAM} runtime.steps_ahead=2"])
def test_two_devices_keep_equal_states_that_follow_one_device_and_a_bad_share_changes_neither(more):
    overrides = f"{tiny('linear')} {more}"
    alone, (train_step, *batches) = (
        building.train_step(overrides),
        building.step_and_batches(f"{overrides} {MIRRORED}", 3),
    )
    for batch in batches:
        expected, outcome = alone.step(batch, 0.01), train_step.step(batch, 0.01)
        np.testing.assert_allclose(outcome.example_losses, expected.example_losses, rtol=1e-4)
        assert outcome.gradient_norm == pytest.approx(expected.gradient_norm, rel=1e-4)
    np.testing.assert_allclose(train_step.state.model.weights, alone.state.model.weights, atol=1e-5)

    before = tf.nest.map_structure(np.array, train_step.state)
    last_is_bad = batch.tensors["image"] + np.float32([0, 0, 0, np.nan]).reshape(4, 1, 1, 1)
    assert not train_step.step(Batch(batch.tensors | {"image": last_is_bad}), 0.01).is_valid
    for device, state in zip(train_step.devices.names, train_step.states, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, state, before)
        assert {tensor.backing_device[-5:] for tensor in tf.nest.flatten(state)} == {device[-5:]}
    assert train_step.step(batch, 0.01).updated


@pytest.mark.parametrize(
    "gpus, overrides, xla",
    [
        (1, "", False),
        (1, "runtime.deterministic=false", True),
        (1, "runtime.xla=true", True),
        (2, "runtime.deterministic=false", False),
        (0, "runtime.deterministic=false", False),
    ],
)
def test_xla_is_on_by_itself_only_where_keras_would_have_it(monkeypatch, gpus, overrides, xla):
    cpus = tf.config.list_logical_devices("CPU")
    monkeypatch.setattr("tensorflow.config.list_logical_devices", lambda kind: cpus[:gpus] if kind == "GPU" else cpus)
    with op_settings_restored():
        assert Devices.start(building.plan(overrides).runtime).xla is xla


@pytest.mark.slow
def test_two_devices_run_compiled_passes_and_go_on_after_one_raises():
    plain, batch = building.step_and_batches(f"{tiny('linear')} {MIRRORED}")
    compiled = building.train_step(f"{tiny('linear')} {MIRRORED} runtime.xla=true")
    assert compiled.step(batch, 0.1).loss == pytest.approx(plain.step(batch, 0.1).loss, rel=1e-5)

    train_step = building.train_step(f"{tiny('linear')} {MIRRORED} task.loss={__name__}.asserting_loss")
    before = train_step.arrays()
    last_is_bad = batch.tensors["image"] + np.float32([0, 0, 0, np.nan]).reshape(4, 1, 1, 1)
    assert "not mine" in str(train_step.step(Batch(batch.tensors | {"image": last_is_bad}), 0.1).error)
    np.testing.assert_equal(train_step.arrays(), before)
    assert train_step.step(batch, 0.1).updated


def test_a_driver_without_a_visible_gpu_gets_a_warning_unless_the_cpu_was_chosen(monkeypatch, capsys):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda kind: [])
    monkeypatch.setattr(
        "tensorflow.config.list_logical_devices",
        lambda kind: [tf.config.LogicalDevice("/CPU:0", kind)] * (kind == "CPU"),
    )
    for overrides, visible, warned in (("runtime.device=cpu", "0", False), ("", "-1", False), ("", "0", True)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        devices._warn_of_an_unused_gpu.cache_clear()
        Devices.start(building.plan(overrides).runtime)
        assert ('pip install ".[gpu]"' in capsys.readouterr().err) is warned


def test_tf32_is_set_recorded_and_given_back():
    with op_settings_restored():
        assert Devices.start(building.plan("runtime.tf32=false").runtime).facts()["tf32"] is False
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert tf.config.experimental.tensor_float_32_execution_enabled()


def test_slurm_hosts_come_from_scontrol_in_its_order(monkeypatch):
    script = Path("scontrol")
    script.write_text("#!/bin/sh\n[ \"$*\" = 'show hostnames node[9-11]-ib' ] && printf 'node%s-ib\\n' 9 10 11\n")
    step = {"JOB_ID": 7, "STEP_NODELIST": "node[9-11]-ib", "STEP_NUM_TASKS": 4, "STEP_TASKS_PER_NODE": "2,1(x2)"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    with pytest.raises(ConfigError, match="scontrol show hostnames"):
        slurm_addresses()
    script.chmod(0o755)
    assert slurm_addresses() == ["node9-ib:20070", "node9-ib:20071", "node10-ib:20070", "node11-ib:20070"]
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "5")
    with pytest.raises(ConfigError, match="do not fit"):
        slurm_addresses()


def test_running_out_of_memory_while_fetching_gets_the_advice_and_blames_no_record(cli, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "no pinned pages")
        yield

    monkeypatch.setattr("framework.engine.train.feed.Feed.batches", exhausted)
    message = cli(f"train {tiny()} hydra.run.dir=run", 2).err
    assert "no pinned pages" in message and "train.accumulate" in message and not Run("run").incidents


def test_workers_that_share_a_cache_each_scan_their_part_and_a_lone_one_scans_all(monkeypatch):
    overrides = f"{CLASSIFIER} {data.folders()} data.val_fraction=0"
    broken = sorted(Path("data").rglob("*.png"))[-2]
    broken.write_bytes(broken.read_bytes()[:80])
    reader, read_all, seen = building.index(f"{overrides} validate=none").read, pixels.read_all, []
    everyone = threading.Barrier(3, timeout=60)

    def noting(label, reader, records, *callbacks):
        is_shared = len(seen) < 12
        seen.extend(records.tolist())
        if is_shared:
            everyone.wait()  # all three parts are in the making at once
        read_all(label, reader, records, *callbacks)

    monkeypatch.setattr(pixels, "read_all", noting)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rank: pixels.scan_with_others(reader, rank, 3), range(3)))
    shared = vars(pixels.scan_pixels(reader))
    assert sorted(seen) == list(range(12)) and [problem[0] for problem in shared["problems"]] == [10]
    monkeypatch.setenv("INTERLOCK_CACHE", "lone")
    pixels.scan_with_others(reader, 1, 3)
    np.testing.assert_equal(vars(pixels.scan_pixels(reader)), shared)
    monkeypatch.setenv("INTERLOCK_CACHE", "whole")
    np.testing.assert_equal(vars(pixels.scan_pixels(reader)), shared)


@pytest.mark.slow
def test_workers_share_the_evaluation_and_all_hear_of_a_fault_in_one_share(cli):
    x = np.random.RandomState(0).rand(24, 4, 4, 3).astype(np.float32) * 0.7
    index = building.index(tiny("rooted", x))
    record = index.indices("val")[3]  # of the second worker's share
    x[record, 0, 0] = 0.99
    metric = "+metrics.top2={_target_:keras.metrics.TopKCategoricalAccuracy,k:2}"
    metric += " runtime.steps_ahead=2 +callbacks.steps={_target_:keras.callbacks.ProgbarLogger}"  # the chief's alone
    ended(workers(f"train {tiny('rooted', x)} {metric} guard.on_fault=skip {WORKERS} hydra.run.dir=run"))
    assert [incident["records"] for incident in Run("run").incidents.values()] == [[index.names[record]]]
    shared, alone = read("run/metrics.json"), cli("evaluate run --json --trust").json
    assert shared["records"] == 5 and shared["confusion_matrix"] == alone["confusion_matrix"]
    assert (shared["loss"], shared["top2"]) == pytest.approx((alone["loss"], alone["top2"]))


def test_a_worker_must_be_told_its_place(cli, monkeypatch):
    assert "TF_CONFIG" in cli(f"train {CLASSIFIER} {WORKERS}", 2).err
    monkeypatch.setenv("SLURM_PROCID", "3")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert building.plan(WORKERS).runtime.rank_and_size() == (3, 4)


@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_devices(cli):
    train(building.plan(f"{CLASSIFIER} {DEMO}"), Path("run"), enough=lambda line: line["step"] == 3)
    assert "devices.replicas: 1 -> 2" in cli("resume run runtime.strategy=mirrored").err
    assert column("run", "step") == [1, 2, 3, 4, 5, 6]
    assert "multiple of 2" in cli(f"train {CLASSIFIER} {DEMO} runtime.strategy=mirrored train.batch_size=3", 2).err


def test_accumulation_gives_the_whole_batchs_gradient():
    def outcome(parts):
        frozen = "model.freeze=[backbone] model.dropout=0"  # batch norm would see other batches
        train_step, batch = building.step_and_batches(f"{CLASSIFIER} {DEMO} {frozen} train.accumulate={parts}")
        return train_step.step(batch, 1e-3)

    whole, halves = outcome(1), outcome(2)
    assert (halves.loss, halves.gradient_norm) == pytest.approx((whole.loss, whole.gradient_norm), rel=1e-4)


def test_bfloat16_computes_in_it_and_keeps_losses_in_float32():
    pairs = [
        building.step_and_batches(f"{CLASSIFIER} {DEMO} runtime.precision={precision}")
        for precision in ("float32", "mixed_bfloat16")
    ]
    exact, rough = (train_step.step(batch, 1e-3) for train_step, batch in pairs)
    assert rough.example_losses.dtype == np.float32 and 0 < abs(rough.loss - exact.loss) < 0.1


def test_batches_are_prefetched_to_the_device():
    pipeline = building.pipeline(f"{CLASSIFIER} {DEMO}")
    dataset = pipeline.batches(1, lambda example: {"label": example.label})
    specs = {name: dataset.element_spec[name] for name in ("image", "targets", "weight")}
    copied = prefetched(dataset, sending_to("/device:CPU:1", traced_for("/device:CPU:1", as_it_is, specs)))
    for moved, plain, _ in zip(copied, prefetched(dataset, None), range(3), strict=False):
        assert moved.tensors["image"].device.endswith("CPU:1") and moved.tensors["records"].device.endswith("CPU:0")
        assert np.array_equal(moved["image"], plain["image"])


@pytest.mark.slow
def test_each_accelerator_is_sent_its_own_rows_and_the_run_is_as_from_the_host(cli, monkeypatch):
    overrides = f"{TASKS['detection']} {DEMO} {MIRRORED} validate=none train.steps=3 runtime.steps_ahead=2"
    cli(f"train {overrides} hydra.run.dir=host")
    monkeypatch.setattr(Devices, "on_gpu", True)
    launch, homes = TrainStep.launch, set()

    def noting(*arguments):
        launched = launch(*arguments)
        homes.add(
            tuple((share["image"].backing_device[-1], len(share["image"])) for share in launched.arguments.shares)
        )
        return launched

    monkeypatch.setattr(TrainStep, "launch", noting)
    monkeypatch.setattr("framework.engine.devices.replicas.Replicas.shares", None)
    cli(f"train {overrides} hydra.run.dir=sent")
    assert homes == {(("0", 2), ("1", 2))} and column("sent", "batch_digest") == column("host", "batch_digest")
    assert column("sent", "loss") == pytest.approx(column("host", "loss"), rel=1e-3)
    images = (np.load(f"{run}/snapshots/step-000000003.npz")["image"] for run in ("sent", "host"))
    np.testing.assert_allclose(*images, atol=1e-4)


def test_a_fault_on_the_second_accelerator_is_pinned_on_its_record(cli, monkeypatch):
    monkeypatch.setattr(Devices, "on_gpu", True)
    x = np.random.RandomState(0).rand(24, 4, 4, 3).astype(np.float32) * 0.7
    record = building.pipeline(f"{tiny('rooted')} data.val_fraction=0").sampler.records_at(range(7, 8))[0]
    x[record, 0, 0] = 0.99
    cli(f"train {tiny('rooted', x)} data.val_fraction=0 {MIRRORED} hydra.run.dir=run", 4)
    assert read("run/incidents/2/incident.json")["records"] == [f"tiny.npz#{record}"]


@pytest.mark.parametrize("replicas, accumulate, size", [(3, 1, 18), (5, 1, 20), (6, 1, 18), (7, 1, 21), (3, 4, 24)])
def test_an_auto_batch_divides_over_the_devices(replicas, accumulate, size):
    plan = building.plan(f"{tiny()} train.batch_size=auto train.accumulate={accumulate}")
    assert ResolvedPlan.of(plan, replicas=lambda: replicas).plan.train.batch_size == size


def test_tuning_keeps_what_is_faster_and_reports_what_fails():
    def measure(plan):
        runtime = plan.runtime
        if runtime.xla and runtime.deterministic:
            raise RuntimeError("no such kernel")
        gain = {"float32": 1, "mixed_bfloat16": 1.02, "mixed_float16": 2}[runtime.precision]
        return Speed(100 * gain * (1 + runtime.xla), 150)

    rows = dict(tuning(building.plan(CLASSIFIER), True, measure))
    assert rows["step in mixed_float16, XLA, deterministic"] == "fails: no such kernel"
    assert rows["fastest overrides"] == "runtime.precision=mixed_float16 runtime.xla=true runtime.deterministic=false"
    assert rows["fastest that reproduces"].endswith("float16 runtime.xla=false runtime.deterministic=true")
    assert rows["cores to feed it"].startswith("3 cores")

    rows = dict(tuning(building.plan(CLASSIFIER), False, lambda plan: Speed(1 + (plan.runtime.onednn is False), 1)))
    assert rows["fastest overrides"].endswith("runtime.onednn=false")


def test_the_step_is_traced_once():
    train_step, *batches = building.step_and_batches(f"{TASKS['detection']} {DEMO}", 6)
    for step, batch in enumerate(batches, 1):
        train_step.step(batch, step * 1e-4)
    assert train_step._step.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("text", ["No algorithm worked!", "OOM when allocating tensor"])
def test_running_out_of_memory_names_the_settings(text):
    with pytest.raises(ConfigError, match=r"out of memory[\s\S]*train\.accumulate"), memory_advice():
        raise tf.errors.UnknownError(None, None, text)


@pytest.mark.gpu
def test_the_promises_hold_on_a_gpu(cli):
    assert cli("doctor --full runtime.device=gpu").out.count("holds") == 7
