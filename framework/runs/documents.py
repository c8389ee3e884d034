"""The JSON documents of runs and sweeps."""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

Status = Literal["running", "interrupted", "halted", "finished"]
Direction = Literal["max", "min"]
Difference = Literal["batch", "arithmetic", "length", "weights"]
Scores = dict[str, Any]  # named by the task and by the user's metrics


class PixelSummary(TypedDict):
    min: float
    mean: float
    max: float


class LabelSummary(TypedDict):
    count: int
    classes: int
    per_class: NotRequired[list[int]]


class StepLine(TypedDict):
    """A line of `steps.jsonl`. It also has `loss_NAME` for each term of the task's loss."""

    step: int
    records: list[int]
    batch_digest: str
    mixed: NotRequired[list[int]]  # the records mixed into those
    blanked: NotRequired[list[int]]  # the quarantined ones among them
    loss: float
    example_losses: list[float]  # of each of `records`, to three digits. Their mean is `loss`
    grad_norm: float | None  # None when the update was skipped, to lower the loss scale
    learning_rate: float
    pixels: PixelSummary
    labels: NotRequired[LabelSummary]
    spike: NotRequired[list[int]]  # the records that led it


class Parent(TypedDict):
    run: str
    step: int


class Ancestor(TypedDict):
    step: int  # the last that was made under its config


class Hardware(TypedDict):
    system: str
    cpu: str
    cores: int


class GitState(TypedDict):
    commit: str
    dirty: bool


class Manifest(TypedDict, total=False):
    """`manifest.json`, or some of its entries."""

    format: int
    status: Status
    command: str
    steps: int
    parameters: int  # that are trained
    frozen_parameters: int
    metric: str  # that picks the best checkpoint
    direction: Direction
    data_fingerprint: str
    devices: dict[str, Any]
    versions: dict[str, str | None]
    hardware: Hardware
    git: GitState | None
    # Of a fork or a reproduction.
    parent: Parent
    lineage: list[Ancestor]
    reproduces: str
    # Added as the run goes on.
    amendments: dict[str, Any]  # settings changed on a resume, by their dotted keys
    findings: list[dict[str, str]]  # the faults that give no NaN, each with its code, message and subject
    changed_records: list[str]  # whose files changed while the run was going on
    weights_digest: str
    lost_boxes: dict[str, int]
    input_wait: float
    slowest_stage: tuple[str, float]


class Notes(TypedDict, total=False):
    """Beside a checkpoint's arrays. One that can be resumed has the fields of `engine.progress.Progress` too."""

    step: int
    # Of the best checkpoint: what it takes, besides the config, to use the model without its data.
    metrics: Scores
    problem: dict[str, Any]
    inputs: list[dict[str, Any]]
    class_ids: list[int]
    enlargement: float
    frame: Any


class Reproduction(TypedDict):
    """What `reproduce --json` prints."""

    identical: bool
    first_difference: int | None
    kind: Difference | None
    steps_compared: int
    changed: list[str]
    changed_records: list[str]
    run: Path


class ComparedRun(TypedDict):
    path: Path
    seed: int
    status: str
    score: float | None


class Group(TypedDict):
    """Runs that differ only in their seeds."""

    settings: dict[str, object]
    seeds: int
    mean: float | None
    spread: float | None
    difference: float | None  # from the baseline, over the seeds that they share
    interval: tuple[float, float] | None
    verdict: str
    rerun: str
    runs: list[ComparedRun]


class Comparison(TypedDict):
    """`compare.json`."""

    metric: str | None
    direction: Direction
    settings: list[str]  # those that differ
    groups: list[Group]  # the best first
    conclusion: str
    rerun_best: str | None
