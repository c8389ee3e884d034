"""Every command but `train`: its arguments, and how its result is put."""

import argparse
import math
from pathlib import Path

from framework.cli import export_wording, wording
from framework.cli.command import (
    COMMANDS,
    CONFIG_DIR,
    JSON,
    MODEL,
    OVERRIDES,
    RUN,
    TRUST,
    Options,
    Result,
    amend_from,
    argument,
    at_least,
    chosen_folder,
    command,
    model_from,
    output_folder,
    plan_from,
    run_from,
)
from framework.cli.origin import FROM
from framework.cli.predicting import PREDICTION, start_prediction
from framework.cli.process import set_up_process
from framework.cli.studies import start_ablation, start_tuning
from framework.cli.sweeps import resume_sweep
from framework.config.composer import Composer
from framework.config.registration import CONF
from framework.core.console import count, table
from framework.core.errors import ConfigError
from framework.io.cache import KINDS, cache_root, clear, entries_in, folder_bytes
from framework.io.tables import to_csv
from framework.plan.plan import Plan
from framework.plan.scale import Scale
from framework.reports.comparison_page import comparison_rows, write_comparison
from framework.runs.sweep import Sweep
from framework.workflows.audit.audit import PICTURED, audit
from framework.workflows.audit.judges import runs_at
from framework.workflows.check import check
from framework.workflows.convert.convert import DATA_FORMATS, convert
from framework.workflows.doctor import doctor
from framework.workflows.evaluate import evaluate
from framework.workflows.export.export import export
from framework.workflows.export.formats import FORMATS
from framework.workflows.inspection.inspect import inspect
from framework.workflows.od_import.convert import import_config
from framework.workflows.prediction.predict import open_inference
from framework.workflows.preview import preview
from framework.workflows.replay import replay
from framework.workflows.reproduce import reproduce
from framework.workflows.resume import resume
from framework.workflows.sweeps import ablation, comparison
from framework.workflows.tune import study

__all__ = ["COMMANDS"]
OUT = argument("--out", "the folder to write to", type=Path)


def margin(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("it must be 0 or more, in the score's own units")
    return float(text)


def scale(text: str) -> Scale:
    return "fit" if text == "fit" else float(text)


SCALE = argument(
    "--scale",
    "how many times as large objects are as in training; `fit` if each image shows as much as a training image",
    type=scale,
)


@command(
    OVERRIDES, argument("--no-timing", "take no steps to time the training", action="store_true"), CONFIG_DIR, OUT, JSON
)
def check_command(options: Options) -> Result:
    """Check the config and every record, and say how long the training will be."""
    plan, folder = plan_from(options), output_folder(options, "check")
    result = check(plan, folder, timed=not options.no_timing)
    return Result(wording.checked(result, folder), result.document())


@command(OVERRIDES, CONFIG_DIR, OUT, argument("--samples", "how many", type=at_least(1), default=6))
def preview_command(options: Options) -> Result:
    """Picture samples after each stage, with their labels."""
    return Result(preview(plan_from(options), output_folder(options, "preview"), options.samples))


@command(
    argument("path", "a TFRecord, HDF5 or label file, or a folder, here or in a bucket"),
    argument("--record", "also dump this one, counted from 0", type=at_least(0)),
    argument("--sheet", "also write a contact sheet to this PNG file", type=Path),
    JSON,
)
def inspect_command(options: Options) -> Result:
    """Show what is in a file or folder, and the overrides that read it."""
    document = inspect(options.path, options.record, options.sheet)
    return Result(wording.inspection(document), document)


@command(
    RUN,
    OVERRIDES,
    CONFIG_DIR,
    TRUST,
    argument("--new-data", "go on in a fork although the data has changed", action="store_true"),
    argument("--job", "of a sweep, only this one", type=at_least(0)),
    argument("--seeds", "of a sweep, add this many to every setting", type=at_least(1)),
    argument("--trunk", argparse.SUPPRESS, action="store_true"),  # how a sweep reaches the step of its --from
)
def resume_command(options: Options) -> Result:
    """Continue a run or a sweep. Overrides that change the result fork the run."""
    if Sweep.is_at(options.run):
        return resume_sweep(Sweep.open(options.run), options)
    if options.seeds:
        raise ConfigError(f"--seeds adds to a sweep, and {options.run} is none.", "Use `train -m ... seed=1,2,3`.")
    run = resume(run_from(options), amend_from(options), options.trust, chosen_folder(options), options.new_data)
    return Result(wording.training(run))


@command(RUN, OVERRIDES, CONFIG_DIR, OUT, TRUST, JSON)
def reproduce_command(options: Options) -> Result:
    """Train a run again from its saved config, and compare step by step."""
    document = reproduce(run_from(options), output_folder(options, "reproduce"), amend_from(options), options.trust)
    changed = "".join(f"\n  although this changed: {change}" for change in document["changed"])
    return Result(f"identical, over {count(document['steps_compared'], 'step')}{changed}", document)


@command(RUN, OVERRIDES, argument("--step", "by default, the last incident's", type=int), CONFIG_DIR, OUT, TRUST, JSON)
def replay_command(options: Options) -> Result:
    """Rebuild a step's batch, verify it against its snapshot, and explain it."""
    document = replay(run_from(options), options.step, chosen_folder(options), amend_from(options), options.trust)
    lines = [
        f"step {document['step']:,} matches its snapshot: {document['summary']}",
        document.get("advice"),
        *document["files"],
    ]
    return Result("\n  ".join(map(str, filter(None, lines))), document)


@command(
    OVERRIDES,
    argument(
        "--seeds",
        "the most to use, each for two jobs (default: %(default)s)",
        type=at_least(2),
        default=ablation.BUDGET,
    ),
    argument("--stages", "test only these, as in flip,hue", type=lambda text: text.split(","), default=()),
    argument(
        "--margin", "an effect within it is negligible; 0.02 for a share, and 2%% of any other score", type=margin
    ),
    *FROM,
    CONFIG_DIR,
    OUT,
    TRUST,
    JSON,
)
def ablate_command(options: Options) -> Result:
    """Find which augmentation stages help and which hurt, and write the best preset."""
    return start_ablation(options)


@command(
    OVERRIDES,
    argument("--budget", "in whole trainings (default: %(default)s)", type=at_least(1), default=study.BUDGET),
    CONFIG_DIR,
    OUT,
    TRUST,
    JSON,
)
def tune_command(options: Options) -> Result:
    """Search for better augmentation stages and strengths, confirm the gain, and write the preset."""
    return start_tuning(options)


@command(
    argument("paths", "runs, or a sweep; the first is the baseline", type=Path, nargs="+"),
    OUT,
    argument("--csv", "print the table as CSV", action="store_true"),
    argument("--force", "rank runs that were scored on different records or classes", action="store_true"),
    argument("--trust", "not needed: comparing imports nothing", action="store_true"),
    JSON,
)
def compare_command(options: Options) -> Result:
    """Rank runs or a sweep's jobs by the settings that differ."""
    document = comparison.compare(options.paths, options.force)
    if not document["ranked"]:
        raise ConfigError(str(document["mismatch"]), "Such scores do not compare. To rank them anyway, add --force")
    lone_sweep = len(options.paths) == 1 and Sweep.is_at(options.paths[0])
    folder = options.paths[0] if lone_sweep and not options.out else output_folder(options, "compare")
    write_comparison(folder, document)
    return Result(
        to_csv(comparison_rows(document)).rstrip() if options.csv else wording.comparison(document, folder), document
    )


@command(
    RUN,
    OVERRIDES,
    argument("--stress", "also score it under rising blur, noise, rotation and the like", action="store_true"),
    argument("--export", "also score and time this SavedModel, ONNX or TFLite file", type=Path),
    SCALE,
    CONFIG_DIR,
    OUT,
    TRUST,
    JSON,
)
def evaluate_command(options: Options) -> Result:
    """Score the best checkpoint. eval.split=test picks the split, and data.root= other data."""
    run, folder = run_from(options), output_folder(options, "evaluate")
    scores = evaluate(run, amend_from(options), options.trust, folder, options.scale, options.stress, options.export)
    text = export_wording.beside_checkpoint(scores) if options.export else wording.scores(scores)
    return Result(f"{text}\n\nWith pictures: {folder / 'report.html'}, and as scores.json", scores)


@command(MODEL, *PREDICTION, SCALE, CONFIG_DIR, OUT, TRUST, JSON)
def predict_command(options: Options) -> Result:
    """Predict for images or videos, draw the results, and draft labels from them."""
    return start_prediction(options)


@command(
    MODEL,
    OVERRIDES,
    argument("--format", "what to write", choices=tuple(FORMATS), required=True),
    argument("--out", "the folder or file to write", type=Path, required=True),
    argument("--min-score", "the thresholds that it carries, as for predict; the default for boxes is best"),
    argument("--int8", "for TFLite: quantise, and measure what that costs", action="store_true"),
    argument("--size", "for TFLite: the input's height and width; by default the data's", type=at_least(1), nargs=2),
    SCALE,
    CONFIG_DIR,
    TRUST,
    JSON,
)
def export_command(options: Options) -> Result:
    """Write a SavedModel, ONNX or TFLite file that takes uint8 RGB, with pre- and post-processing inside."""
    run, amend, size = model_from(options), amend_from(options), options.size and tuple(options.size)
    inference = open_inference(run, amend, options.trust, options.min_score, options.scale)
    document = export(
        run, inference, options.format, options.out, options.int8, size, options.min_score, amend, options.trust
    )
    return Result(export_wording.written(run, document), document)


@command(
    argument("run", "a run's folder, or a sweep of folds", type=Path),
    OVERRIDES,
    argument("--pictures", f"of so many records; the default is {PICTURED}", type=at_least(0), default=PICTURED),
    SCALE,
    CONFIG_DIR,
    OUT,
    TRUST,
    JSON,
)
def audit_command(options: Options) -> Result:
    """Rank every record by how likely its label is wrong, with the model's suggestions."""
    runs, amend, folder = runs_at(options.run), amend_from(options), output_folder(options, "audit")
    set_up_process(amend(runs[0].config))
    document = audit(runs, folder, amend, options.trust, options.pictures, options.scale)
    return Result(wording.audit(document, folder), document)


@command(
    OVERRIDES,
    argument("--format", "what to write; by default the data's own format", choices=tuple(DATA_FORMATS)),
    argument("--apply", "an audit.csv, cut down to the suggestions that you agree with", type=Path),
    argument("--out", "a new folder, outside the data", type=Path, required=True),
    CONFIG_DIR,
    JSON,
)
def convert_command(options: Options) -> Result:
    """Write a copy of the data with the checks' repairs and an audit's corrections, and a list of every change."""
    document = convert(plan_from(options), options.format, options.out, options.apply)
    return Result(wording.conversion(document), document)


@command(
    argument("file", "the pipeline.config", type=Path),
    argument("--out", "the recipe to write, as in my/recipe/mine.yaml", type=Path, required=True),
    argument("--force", "replace files that exist", action="store_true"),
)
def import_command(options: Options) -> Result:
    """Turn an Object Detection API pipeline.config into a recipe."""
    return Result(import_config(options.file, options.out, options.force))


@command(
    OVERRIDES,
    argument("--full", "also check our promises here, and find the fastest settings", action="store_true"),
    argument("--out", "the file for all that --full finds", type=Path, default=Path("interlock-doctor.json")),
)
def doctor_command(options: Options) -> Result:
    """Report versions, devices and memory, and run a test convolution."""

    def plan_of(*overrides: str) -> Plan:
        config = Composer().compose(list(overrides))
        set_up_process(config)
        return Plan.of(config)

    rows = doctor(plan_of, options.overrides, options.full, options.out, CONF.parent / "benchmarks")
    return Result(table(("what", "found"), rows))


@command(argument("--clear", "delete it all; it is made again when needed", action="store_true"))
def cache_command(options: Options) -> Result:
    """List what the cache holds, or clear it."""
    shelves = {kind: cache_root() / kind for kind in KINDS}
    entries = {kind: entries_in(shelf) for kind, shelf in shelves.items()}
    rows = [(kind, len(found), f"{sum(map(folder_bytes, found)) / 1e6:,.1f}") for kind, found in entries.items()]
    if options.clear:
        for shelf in shelves.values():
            clear(shelf)
    title = f"cleared {cache_root()}" if options.clear else cache_root()
    return Result(f"{title}\n{table(('kind', 'entries', 'MB'), rows)}")
