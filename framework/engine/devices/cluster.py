"""Finding the other workers, and joining them in one strategy."""

import functools
import os
import re
import subprocess
from typing import Any

from framework.core.console import say
from framework.core.errors import ConfigError, first_line, join_truncated
from framework.core.lazy import native_logs_held_back, tf
from framework.engine.devices.rendezvous import rendezvous

_START_TIMEOUTS = 10  # workers scan the data first, and one may have a warm cache where another has not


@functools.cache
def cluster_strategy(rank: int, timeout: float, use_gpus: bool) -> Any:
    """One for the life of the process, made before any other op."""
    resolvers, distribute = tf.distribute.cluster_resolver, tf.distribute.experimental
    if "TF_CONFIG" in os.environ:
        given = resolvers.TFConfigClusterResolver()
        spec, job, task = given.cluster_spec(), given.task_type, given.task_id
    else:
        spec, job, task = tf.train.ClusterSpec({"worker": slurm_addresses()}), "worker", rank
    addresses = [address for name in ("chief", "worker") if name in spec.jobs for address in spec.job_tasks(name)]
    say(f"train: waiting for the workers at {join_truncated(addresses)}")
    rendezvous(addresses, rank, _START_TIMEOUTS * timeout)
    gpus = len(tf.config.get_visible_devices("GPU")) if use_gpus else 0
    resolver = resolvers.SimpleClusterResolver(
        spec, task_type=job, task_id=task, num_accelerators={"GPU": gpus}, rpc_layer="grpc"
    )
    # Left to itself, TensorFlow sends gradients between GPUs over gRPC, through the hosts.
    kinds = distribute.CommunicationImplementation
    options = distribute.CommunicationOptions(
        timeout_seconds=timeout, implementation=kinds.NCCL if gpus else kinds.RING
    )
    with native_logs_held_back():
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)


def slurm_addresses() -> list[str]:
    """By rank. TensorFlow's resolver fails on names like `node[1-2]-ib`, and sorts `node10` before `node9`."""
    try:
        nodes, layout = os.environ["SLURM_STEP_NODELIST"], os.environ["SLURM_STEP_TASKS_PER_NODE"]
    except KeyError as missing:
        raise ConfigError(f"Slurm's {missing} is not set.", "Start the workers with srun, or set TF_CONFIG.") from None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)  # as in 2(x3),1
    tasks = [int(number) for number, times in runs for _ in range(int(times or 1))]
    hosts = _hostnames(nodes) if "[" in nodes else nodes.split(",")
    if len(hosts) != len(tasks) or sum(tasks) != int(os.environ["SLURM_STEP_NUM_TASKS"]):
        raise ConfigError(f"Slurm's tasks per node, {layout}, do not fit its nodes, {nodes}.", "Set TF_CONFIG.")
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 1000 * 10  # two jobs may share a node
    return [f"{host}:{port + task}" for host, number in zip(hosts, tasks, strict=True) for task in range(number)]


def _hostnames(nodes: str) -> list[str]:
    try:
        return subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()
    except (OSError, subprocess.CalledProcessError) as error:
        raise ConfigError(
            f"`scontrol show hostnames {nodes}` fails: {first_line(error)}",
            "Put Slurm's commands on the PATH, or list the workers in TF_CONFIG.",
        ) from None
