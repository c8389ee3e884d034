"""Finding the other workers, and joining them in one strategy."""

import functools
import os
from typing import Any

from framework.core.console import say
from framework.core.errors import join_truncated
from framework.core.lazy import native_logs_held_back, tf
from framework.engine.rendezvous import rendezvous

_START_TIMEOUTS = 10  # workers scan the data first, and one may have a warm cache where another has not


@functools.cache
def cluster_strategy(rank: int, timeout: float) -> Any:
    """One for the life of the process, made before any other op."""
    resolver = (
        tf.distribute.cluster_resolver.TFConfigClusterResolver() if "TF_CONFIG" in os.environ else _from_slurm(rank)
    )
    spec = resolver.cluster_spec()
    addresses = [address for job in ("chief", "worker") if job in spec.jobs for address in spec.job_tasks(job)]
    say(f"train: waiting for the workers at {join_truncated(addresses)}")
    rendezvous(addresses, rank, _START_TIMEOUTS * timeout)
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout)
    with native_logs_held_back():
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)


def _from_slurm(rank: int) -> Any:
    """TensorFlow's resolver gives the addresses only. It shares out GPUs as well, and fails where there are none."""
    resolvers, tasks = tf.distribute.cluster_resolver, int(os.environ["SLURM_STEP_NUM_TASKS"])
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 1000 * 10  # two jobs may share a node
    slurm = resolvers.SlurmClusterResolver(port_base=port, gpus_per_node=tasks, gpus_per_task=1, auto_set_gpu=False)
    return resolvers.SimpleClusterResolver(
        slurm.cluster_spec(),
        task_type="worker",
        task_id=rank,
        num_accelerators={"GPU": len(tf.config.list_physical_devices("GPU"))},  # those that Slurm gave this task
        rpc_layer="grpc",
    )
