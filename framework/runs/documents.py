"""The JSON documents in a run's folder."""

from typing import Any, Literal, NotRequired, TypedDict

Status = Literal["running", "interrupted", "halted", "finished"]
Direction = Literal["max", "min"]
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


class Manifest(TypedDict, total=False):
    """`manifest.json`, or some of its entries."""

    format: int
    status: Status
    command: str
    steps: int
    parameters: int
    metric: str  # that picks the best checkpoint
    direction: Direction
    data_fingerprint: str
    devices: dict[str, Any]
    versions: dict[str, str | None]
    hardware: dict[str, Any]
    git: dict[str, Any] | None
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
