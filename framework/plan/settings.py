"""The sections of the config that are plain values."""

import dataclasses
import json
import os
from typing import Annotated, Any, Literal

from pydantic import Field

from framework.core.errors import ConfigError
from framework.core.lazy import onednn_is_on, op_threads
from framework.core.schema import Auto, Count, Fraction, NonNegative, Positive, SettingError, Whole, convert

BelowOne = Annotated[float, Field(ge=0, lt=1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    epochs: Annotated[float, Field(gt=0, le=1e9)] | Auto = "auto"
    """Passes over the training records. `auto` spends `gigapixels`."""
    steps: Annotated[int, Field(gt=0, le=10**12)] | None = None
    """When set, it wins over `epochs`."""
    gigapixels: Annotated[float, Field(gt=0, le=1e12)] = 1.0
    """With `epochs=auto`, how many pixels the model sees in all, which is what training time follows."""
    max_epochs: Annotated[int, Field(gt=0, le=10**9)] = 300
    """The most that `auto` gives. The least is 1."""
    batch_size: Annotated[int, Field(gt=0, le=2**20)] | Auto = "auto"
    """Global: over all devices and accumulation steps. `auto` is 16, or 32 from 3,000 records, rounded up to
    divide over them."""
    accumulate: Count = 1
    """Run the batch in this many parts, for one that does not fit in memory."""
    balance: Fraction = 0.0
    """Repeat the records of a class that is n times rarer, n to this power times per epoch."""
    checkpoint_every: Count = 200
    """In steps."""
    patience: Count | None = None
    """Stop early after this many evaluations without a better score."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    name: Literal["adamw", "sgd", "rmsprop", "muon"] = "adamw"
    """The update rule. `muon` is AdamW with each kernel's step orthogonalised, and takes the same settings."""
    learning_rate: NonNegative = 0.005
    """At the end of the warm-up."""
    weight_decay: NonNegative = 0.05
    """On kernels only. Decoupled for AdamW and Muon, and an L2 term for the others."""
    momentum: BelowOne = 0.9
    """Adam's beta 1."""
    square_decay: BelowOne = 0.99
    """Of the squared gradient's average: Adam's beta 2, RMSProp's rho."""
    epsilon: Positive = 1e-8
    """Keeps the divisor off zero."""
    clip_norm: Positive | None = 10.0
    """Scale down a gradient with a greater norm."""
    average: BelowOne = 0.998
    """The decay of the weight average, which is what gets evaluated. 0 turns it off."""
    schedule: Literal["cosine", "constant", "exponential", "stepped"] = "cosine"
    """How the rate falls after the warm-up."""
    warmup: Fraction = 0.05
    """The share of all steps over which the rate rises."""
    final_rate: NonNegative = 0.01
    """Where `cosine` and `exponential` end, as a share of `learning_rate`."""
    milestones: tuple[tuple[Fraction, NonNegative], ...] = ()
    """For `stepped`: pairs of a share of all steps, and the share of `learning_rate` from there on."""
    keras: dict[str, Any] | None = None
    """Any Keras optimizer in place of `name`, as in `{_target_: keras.optimizers.Lion, weight_decay: 0.1}`.
    `clip_norm` and `average` still apply. So does our schedule, unless its `learning_rate` is a Keras schedule."""

    def __post_init__(self) -> None:
        if self.keras and "learning_rate" in self.keras and not self.has_keras_schedule:
            arguments = dict(self.keras)  # the rate has one home, which sweeps and advice name
            rate = convert(NonNegative, arguments.pop("learning_rate"), "optimizer.keras.learning_rate")
            object.__setattr__(self, "learning_rate", rate)
            object.__setattr__(self, "keras", arguments)

    @property
    def has_keras_schedule(self) -> bool:
        return isinstance((self.keras or {}).get("learning_rate"), dict)

    def unused_by_keras(self) -> list[str]:
        """The settings of our own rules that someone has set."""
        defaults = OptimizerSettings()
        names = ("weight_decay", "momentum", "square_decay", "epsilon")
        return [f"optimizer.{name}" for name in names if getattr(self, name) not in (0, getattr(defaults, name))]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalSettings:
    split: str = "val"
    """What `interlock evaluate` scores: a split, or `all`. Training only ever scores `val`."""
    every: Count | Auto = "auto"
    """In steps. `auto` is five times a run, and at least 100 steps apart."""
    recalibrate: Whole = 16
    """Measure batch norm's statistics afresh on this many training batches before each evaluation."""
    metric: str | None = "auto"
    """The score that picks the best checkpoint, stops early, and ranks runs: one of the task's, `loss`, or a name
    under `metrics`. `auto` is the task's usual one."""
    direction: Literal["max", "min"] | None = None
    """Which end of it is better. Needed only for a metric of your own."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuardSettings:
    on_fault: Literal["halt", "skip"] = "halt"
    """`skip` quarantines the guilty records and goes on."""
    max_skipped: Count | Auto = "auto"
    """The most distinct records to quarantine. `auto` is 1% of train, and at least 5."""
    spike_factor: Annotated[float, Field(gt=1)] = 5
    """A loss this many times the recent median is logged as a spike."""
    divergence_factor: Annotated[float, Field(gt=1)] = 100
    """A loss that stays this many times above its best is an incident."""
    divergence_steps: Count = 5
    """For this many steps in a row."""
    weight_growth: Annotated[float, Field(gt=1)] = 10
    """Weights that grow this many times within 500 steps, to a typical size above 1, are an incident.
    Batch norm can hide that from the loss."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SnapshotSettings:
    every: Whole = 1000
    """Save every Nth batch whole; 0 for none. Any batch can be rebuilt without its snapshot."""
    latest: Whole = 2
    """Also save this many of the latest, at each checkpoint and when the run ends."""
    budget_gb: NonNegative = 1.0
    """The oldest go first."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` takes the GPU when there is one."""
    xla: bool | Auto = "auto"
    """`auto` is as in Keras: on for a single GPU without `deterministic`. On a CPU, it is `xla_on_cpu`."""
    xla_on_cpu: bool | Auto = "auto"
    """`auto` is on for a tiny `convnet` that takes 1,000 steps or more. Most steps are several times slower with it."""
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    """`auto` is float32, but for `bfloat16_on_cpu`. Weights and losses always are."""
    bfloat16_on_cpu: bool | Auto = "auto"
    """Under `precision=auto`, a CPU with bfloat16 units uses them for the training step, and evaluates in float32.
    `auto` is on for `ssd_mobilenet_small`, and for `unet` on masks, when they learn 8-bit images from scratch."""
    tf32: bool = True
    """On Ampere and later GPUs, multiply float32 with 10 bits of mantissa, which is faster. TensorFlow's default."""
    strategy: Literal["auto", "single", "mirrored", "multi_worker"] = "auto"
    """`auto` uses all local GPUs. `multi_worker` finds its peers through `TF_CONFIG` or Slurm."""
    timeout: Positive = 90
    """With `multi_worker`, how many seconds to wait for another worker; at the start, ten times as many."""
    sync_batch_norm: bool = False
    """Normalise over all devices, rather than over each one's share of the batch."""
    steps_ahead: Annotated[int, Field(ge=0, le=64)] | Auto = "auto"
    """Launch this many more steps before reading one's outcome, so that the device need not wait for the host.
    It changes no result. `auto` is up to 16 on a GPU, 1 on a CPU, and 0 on a cluster of CPUs."""
    deterministic: bool = True
    """Use only kernels that give the same bits every time."""
    threads: Annotated[int, Field(gt=0, le=4096)] | Auto = "auto"
    """Per op on the CPU. The count changes the order of sums, so it is saved and restored."""
    onednn: bool | Auto = "auto"
    """The fast CPU kernels. `auto` is on, except at batch size 1, where they can be a hundred times slower."""

    def rank_and_size(self) -> tuple[int, int]:
        """This process's rank, and how many there are. Rank 0 is the chief."""
        if self.strategy != "multi_worker":
            return 0, 1
        try:
            if "TF_CONFIG" not in os.environ:
                return int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_TASKS"])
            config = json.loads(os.environ["TF_CONFIG"])
            members = [
                (kind, index) for kind in ("chief", "worker") for index in range(len(config["cluster"].get(kind, [])))
            ]
            return members.index((config["task"]["type"], int(config["task"]["index"]))), len(members)
        except (KeyError, ValueError, TypeError, AttributeError):
            raise ConfigError(
                "runtime.strategy=multi_worker, but neither TF_CONFIG nor Slurm's srun says which worker this is.",
                'Set TF_CONFIG=\'{"cluster":{"worker":["A:PORT","B:PORT"]},"task":{"type":"worker","index":0}}\', '
                "or set runtime.strategy=auto",
            ) from None

    def as_in_this_process(self) -> "RuntimeSettings":
        """TensorFlow reads these two once, and only the command line sets them for it."""
        return dataclasses.replace(self, threads=op_threads(), onednn=onednn_is_on())

    def resolve(self) -> "RuntimeSettings":
        actual = self.as_in_this_process()
        return dataclasses.replace(
            self,
            threads=actual.threads if self.threads == "auto" else self.threads,
            onednn=actual.onednn if self.onednn == "auto" else self.onednn,
        )

    def __post_init__(self) -> None:
        if self.xla is True and self.sync_batch_norm:
            raise SettingError("sync_batch_norm cannot be compiled by XLA. Set runtime.xla=false")
