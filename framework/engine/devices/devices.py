"""Where and how the model runs."""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from framework.core.console import warn
from framework.core.errors import ConfigError, InterlockError, first_line
from framework.core.lazy import onednn_is_on, tf
from framework.engine.devices.cluster import cluster_strategy
from framework.engine.devices.isolation import set_op_determinism
from framework.engine.devices.workers import WorkerGroup
from framework.plan.settings import RuntimeSettings
from framework.runs.provenance import cpu_flags

GPU_STEPS_AHEAD = 16


@dataclasses.dataclass(frozen=True)
class Devices:
    names: tuple[str, ...]
    xla: bool
    precision: str
    sync_batch_norm: bool
    steps_ahead: int = 0
    tf32: bool = True
    bfloat16_steps: bool = False  # training's passes are in bfloat16, although the model is built in float32
    cluster: Any = None  # the strategy that spans several workers
    workers: WorkerGroup = dataclasses.field(default_factory=WorkerGroup)

    @classmethod
    def start(cls, runtime: RuntimeSettings, training: bool = False) -> "Devices":
        """For `training` on several workers, this must come before any other op."""
        rank, size = runtime.rank_and_size() if training else (0, 1)
        cluster = cluster_strategy(rank, runtime.timeout, runtime.device != "cpu") if size > 1 else None
        set_op_determinism(runtime.deterministic)
        tf.config.experimental.enable_tensor_float_32_execution(runtime.tf32)
        gpus = [] if runtime.device == "cpu" else tf.config.list_logical_devices("GPU")
        if runtime.device == "gpu" and not gpus:
            raise ConfigError(
                "runtime.device=gpu, but TensorFlow sees no GPU.",
                why_no_gpu(),
                "To train on the CPU, set runtime.device=cpu",
            )
        if runtime.device == "auto" and not gpus:
            _warn_of_an_unused_gpu()
        devices = gpus or tf.config.list_logical_devices("CPU")
        several = runtime.strategy == "mirrored" or (runtime.strategy != "single" and len(gpus) > 1)
        local = tuple(device.name for device in (devices if several else devices[:1]))
        # As Keras decides: under determinism XLA does not autotune cuDNN, and lacks some ops.
        gains = not runtime.deterministic if gpus else runtime.xla_on_cpu is True
        suits_xla = gains and len(local) == 1 and not cluster
        wants_bfloat16 = runtime.precision == "auto" and runtime.bfloat16_on_cpu is True and not gpus and not cluster
        on_cpus = 0 if cluster else 1
        steps_ahead = GPU_STEPS_AHEAD if gpus else on_cpus
        return cls(
            names=tuple(cluster.extended.worker_devices) if cluster else local,
            cluster=cluster,
            workers=WorkerGroup(rank, size, runtime.timeout),
            xla=suits_xla if runtime.xla == "auto" else runtime.xla,
            tf32=runtime.tf32,
            bfloat16_steps=wants_bfloat16 and _has_fast_bfloat16(),
            steps_ahead=steps_ahead if runtime.steps_ahead == "auto" else runtime.steps_ahead,
            precision="float32" if runtime.precision == "auto" else runtime.precision,
            sync_batch_norm=runtime.sync_batch_norm and (several or cluster is not None),
        )

    @property
    def on_gpu(self) -> bool:
        return "GPU" in self.names[0]

    @property
    def replicas(self) -> int:
        return int(self.cluster.num_replicas_in_sync) if self.cluster else len(self.names)

    def strategy(self) -> Any:
        return self.cluster or (_mirrored(self.names) if len(self.names) > 1 else None)

    def facts(self) -> dict[str, Any]:
        gpus = [
            tf.config.experimental.get_device_details(gpu).get("device_name")
            for gpu in tf.config.list_physical_devices("GPU")
        ]
        return {
            "replicas": self.replicas,
            "gpus": gpus,
            "xla": self.xla,
            "precision": "mixed_bfloat16" if self.bfloat16_steps else self.precision,
            "tf32": self.tf32,
            "sync_batch_norm": self.sync_batch_norm,
        }


def _has_fast_bfloat16() -> bool:
    """Only oneDNN uses the units, and only if it is not held to older instructions. Arm's were never measured."""
    return "avx512_bf16" in cpu_flags() and onednn_is_on() and "ONEDNN_MAX_CPU_ISA" not in os.environ


@functools.cache
def _mirrored(names: tuple[str, ...]) -> Any:
    """A second strategy in one process would number its collective ops as the first did."""
    return tf.distribute.MirroredStrategy(names)


@functools.cache  # once in a process
def _warn_of_an_unused_gpu() -> None:
    if expects_gpu() and not tf.config.list_physical_devices("GPU"):
        warn(
            "this machine has an NVIDIA driver, but TensorFlow sees no GPU, so the work runs on the CPU.\n"
            f"  {why_no_gpu()}\n  If the CPU is what you want, set runtime.device=cpu"
        )


def expects_gpu() -> bool:
    """As far as can be told without starting TensorFlow."""
    return bool(shutil.which("nvidia-smi")) and not _gpus_are_hidden()


def _gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def why_no_gpu() -> str:
    if _gpus_are_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU: unset it."
    if sys.platform != "linux":
        return "TensorFlow supports NVIDIA GPUs on Linux only; on Windows, use WSL2."
    if not shutil.which("nvidia-smi"):
        return "No NVIDIA driver was found (there is no nvidia-smi). In a container, start it with --gpus all."
    return 'The driver is there, so CUDA\'s libraries are probably missing. In a clone, run: pip install ".[gpu]"'


def is_out_of_memory(error: Exception) -> bool:
    """Pinned host memory, cuDNN and a copy to the device each have their own way of saying so."""
    if isinstance(error, InterlockError) or "tensorflow" not in sys.modules:
        return False
    said = re.search("OOM when allocating|Out of memory|Dst tensor is not initialized", str(error))
    return bool(said) or _has_no_algorithm(error) or isinstance(error, tf.errors.ResourceExhaustedError)


def _has_no_algorithm(error: Exception) -> bool:
    return "No algorithm worked" in str(error) or "Failed to get convolution algorithm" in str(error)


def _complaint(error: Exception) -> str:
    """TensorFlow puts a Python stack before it, and hints after it."""
    said = re.search(r"(OOM|Out of memory|[Ff]ailed to allocate).*", str(error))
    return (said[0] if said else first_line(error))[:200]


@contextlib.contextmanager
def memory_advice() -> Iterator[None]:
    """Turn a device's ways of running out of memory into the settings to change."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(
            'cuDNN reports "No algorithm worked", which nearly always means that the GPU is out of memory.'
            if _has_no_algorithm(error)
            else f"the device ran out of memory: {_complaint(error)}",
            "Set train.accumulate=2 to run the batch in parts, or lower train.batch_size or input.size,",
            "or set runtime.precision=mixed_float16. `nvidia-smi` shows whether another process holds the GPU.",
        ) from None
