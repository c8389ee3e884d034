"""The JSON documents of runs and sweeps."""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from framework.tasks.base import Direction

Status = Literal["running", "interrupted", "halted", "finished"]
Difference = Literal["batch", "arithmetic", "length", "weights"]
Verdict = Literal["helps", "hurts", "negligible", "no evidence"]
TuneVerdict = Literal["better", "probably better", "no worse", "start kept"]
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
    lost_points: dict[str, int]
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
    frame: Any  # the usual height and width of the training files
    sides: list[float]  # the least and greatest square root of a file's area
    aspects: list[float]  # and of its width over its height
    shown_sides: list[int]  # of a published model: the shorter side that it takes, and the most for the longer
    reaches: list[list[float] | None]  # of each input: how far the dimmest and the brightest image go from zero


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
    fold: int | None
    status: str
    score: float | None


class Estimate(TypedDict):
    difference: float
    interval: tuple[float, float]
    verdict: str


class NoiseEstimate(TypedDict):
    """The two parts of an interval's half-width. They add in squares."""

    seeds: float
    split: float | None  # None without each record's result
    limited_by: Literal["seeds", "split"] | None
    more_seeds: int | None  # that would settle the difference; None if no sane number would


class Group(TypedDict):
    """Runs that differ only in their seeds and folds."""

    settings: dict[str, object]
    seeds: int
    folds: int | None
    mean: float | None
    spread: float | None
    records: int  # that were scored, in all folds
    run_interval: tuple[float, float] | None  # the mean of the runs' own 95% intervals
    difference: float | None  # from the baseline, over the seeds that they share
    interval: tuple[float, float] | None
    verdict: str
    noise: NoiseEstimate | None
    loss: Estimate | None  # the same comparison, in the validation loss
    rerun: str
    runs: list[ComparedRun]


class Comparison(TypedDict):
    """`compare.json`."""

    metric: str | None
    direction: Direction
    settings: list[str]  # those that differ
    over: Literal["seeds", "folds"]  # what means, spreads and intervals are taken over
    ranked: bool
    mismatch: str | None  # how the runs differ in what they were scored on
    groups: list[Group]  # the best first
    conclusion: str
    advice: list[str]
    rerun_best: str | None


class AblatedStage(TypedDict):
    stage: str
    verdict: Verdict
    effect: float | None  # what the stage gains in the score: positive is better, in either direction
    low: float | None
    high: float | None
    seeds: int
    halted: int  # pairs of runs that were left out, since one of the two halted
    limited_by: Literal["seeds", "split"] | None
    loss: dict[str, float | None] | None  # `effect`, `low` and `high` in the validation loss


class AblationReport(TypedDict):
    """`ablation.json`."""

    stages: list[AblatedStage]
    metric: str
    direction: Direction
    score: float | None  # with every stage
    error_rate: float  # the chance of any false verdict
    margin: NotRequired[float]  # within which an effect is negligible. Earlier releases had none
    budget: int  # seeds
    jobs: int
    untested: dict[str, str]
    preset: Path
    rerun_best: str
    sweep: Path


class Probe(TypedDict):
    """A model that was trained without augmentation, scored under a stage."""

    strength: float
    change: float  # in the score: negative is worse, in either direction
    is_lost: bool  # whether too much of the score is gone for the labels to hold
    picture: NotRequired[str]


class TunedStage(TypedDict):
    stage: str
    in_start: bool
    strength: float  # in the challenger, as a multiple of the start's or the candidate's amounts
    note: str
    probes: list[Probe]
    effects: list[tuple[float, float]]  # each strength that was trained with, and its gain on the search's records


class Gain(TypedDict):
    """Over the start, with a 95% interval. Positive is better, in either direction."""

    gain: float
    low: float
    high: float


class Confirmation(Gain):
    """The search's choice against the start."""

    policy: dict[str, Any]
    score: float
    start_score: float
    seeds: list[int]
    records: int
    steps: int  # of each run
    runs: list[Path]  # with that policy


class TuneReport(Gain):
    """`tune.json`. The gain is that of `policy`, and so is 0 where the start is kept."""

    policy: dict[str, Any]
    verdict: TuneVerdict
    conclusion: str
    metric: str
    direction: Direction
    trainings: float  # the steps of all jobs, over those of one whole training
    budget: int
    steps: int  # of one whole training
    search_records: int
    harmful: list[str]  # stages of the start under which the labels do not hold
    stages: list[TunedStage]
    challenger: Confirmation | None  # None if the search chose the start itself, or its choice halted
    preset: Path
    page: Path


class StressLevel(TypedDict):
    amount: float
    score: float
    drop: float  # from the plain score, with a 95% interval. Positive is worse, in either direction
    low: float | None
    high: float | None


class StressCurve(TypedDict):
    name: str
    unit: str
    levels: list[StressLevel]
    brittle: bool
    stage: str  # the override that would teach it
