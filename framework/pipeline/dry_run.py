"""A few samples through the real stages, to catch before step 1 what only a stage's output can show."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from framework.checks import Fault, StageCollapse
from framework.checks.findings import Finding, Findings
from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.lazy import tf
from framework.core.ranges import is_bounded, show, span
from framework.io.cache import cached_folder, code_version, digest
from framework.io.storage import read_json, write_json
from framework.pipeline.chain import READ, Stage, config_path
from framework.pipeline.motion import labels_left_behind
from framework.pipeline.pipeline import TrainingPipeline
from framework.pipeline.stage_runner import StageError, StageOutput, blaming
from framework.transforms import MixingTransform
from framework.transforms.borrowed import Borrowed
from framework.transforms.following import has_spatial_labels

SAMPLES = 8


def dry_run(pipeline: TrainingPipeline, findings: Findings, has_foreign_code: bool = True) -> None:
    """What our own stages make of the same samples is remembered, since it takes much of a warm start."""
    records = pipeline.sampler.records_at(range(SAMPLES))

    def remember(folder: Path) -> None:
        write_json(folder / "faults.json", _faults(pipeline, findings, records))

    if key := None if has_foreign_code else _key(pipeline, findings, records):
        faults = read_json(cached_folder("scan", key, remember) / "faults.json")
    else:
        faults = _faults(pipeline, findings, records)
    for code, message in faults:
        # `drop` is meant for faulty records. A faulty stage is left to the run-time guards then.
        if code in findings.checks and (action := findings.checks[code].chosen_action) != "ignore":
            findings.all.append(Finding(code, "error" if action == "error" else "warn", Fault(message)))


def _key(pipeline: TrainingPipeline, findings: Findings, records: list[int]) -> str | None:
    """Of all that the faults depend on. None where that includes other code, or other records."""
    runner = pipeline.runner
    if any(stage.is_guarded or isinstance(stage.transform, MixingTransform) for stage in runner.stages):
        return None
    try:
        with tf.device("CPU"), blaming(READ, ()):
            samples = [runner.read(tf.constant(record)).to_numpy() for record in records]
    except StageError:
        return None
    arrays = tf.nest.flatten([sample.tensors() for sample in samples])
    contents = [(values.shape, xxhash.xxh3_64_hexdigest(values.tobytes())) for values in map(np.asarray, arrays)]
    index = pipeline.index
    settings = runner.stages, runner.seed, runner.round_after, findings.checks.get("stage_collapse")
    labels = pipeline.fields, index.range, index.target_range, index.classes.names
    code = code_version(("core", "fields", "transforms", "pipeline", "checks")), tf.__version__
    return digest("dry run", code, repr(settings), repr(labels), contents)


def _faults(pipeline: TrainingPipeline, findings: Findings, records: list[int]) -> list[tuple[str, str]]:
    """Each one's finding code and message."""
    traces = []
    for position, record in enumerate(records):
        outputs, error = pipeline.trace(record, position)
        if error and error.stage != READ:
            name = pipeline.index.names[error.records[0]]
            raise ConfigError(
                f"{config_path(error.stage)} fails on {name}: {error}", "Correct the stage's code or settings."
            )
        traces.append([output for output in outputs if not output.partner])
    collapse = findings.checks.get("stage_collapse")
    faults = dict(_bad_values(traces))
    if isinstance(collapse, StageCollapse):
        faults |= _collapses(
            traces, collapse, {stage.name for stage in pipeline.stages if not stage.transform.geometric}
        )
    if (moves := findings.checks.get("stage_moves_pixels")) and moves.chosen_action != "ignore":
        faults |= _moves(traces, pipeline.stages)
    return [(code, fault.message) for (code, _), fault in faults.items()]


def _bad_values(traces: list[list[StageOutput]]) -> Iterator[tuple[tuple[str, str], Fault]]:
    for trace in traces:
        output, bad = next(((seen, seen.fault) for seen in trace if seen.fault), (None, None))
        if output and bad and output.stage != READ:  # the scan speaks for the records themselves
            yield (bad.code, output.stage), Fault(f"after {config_path(output.stage)}, {bad.message}")


def _moves(traces: list[list[StageOutput]], stages: Sequence[Stage]) -> Iterator[tuple[tuple[str, str], Fault]]:
    clean = next((trace for trace in traces if len(trace) > len(stages) and not any(seen.fault for seen in trace)), [])
    for stage, before in zip(stages, clean, strict=False):
        is_library_stage = isinstance(stage.transform, Borrowed) and stage.transform.is_the_librarys_own
        is_known = is_library_stage or not stage.is_guarded
        if is_known or isinstance(stage.transform, MixingTransform) or not has_spatial_labels(before.example):
            continue
        if found := labels_left_behind(stage.transform, before.example):
            labels, distance = " and ".join(found[0]), found[1]
            message = f"{stage.path} moves pixels, by {distance:.0f} in one sample, but does not move the {labels}"
            yield ("stage_moves_pixels", stage.name), Fault(message)


def _collapses(traces: list[list[StageOutput]], check: StageCollapse, judged: set[str]) -> dict[tuple[str, str], Fault]:
    ran: Counter[str] = Counter()
    harmed: dict[str, list[tuple[str, Example]]] = {}
    for before, after in itertools.chain.from_iterable(map(itertools.pairwise, traces)):
        comparable = is_bounded(before.example.range) and is_bounded(after.example.range)
        if after.stage in judged and after.applied and comparable and not after.fault:
            pictures = _fractions(before.example), _fractions(after.example)
            ran[after.stage] += pictures[0].std() > 0.01
            if verdict := check.judge(*pictures):
                harmed.setdefault(after.stage, []).append((verdict, after.example))
    faults = {}
    for stage, cases in harmed.items():
        if len(cases) > ran[stage] / 2:
            verdict, example = cases[0]
            pixels = np.concatenate(list(example.images.values()), -1)
            faults["stage_collapse", stage] = Fault(
                f"{config_path(stage)} {verdict} the image in {len(cases)} of {max(ran[stage], len(cases))} "
                f"samples: it declares {show(example.range)} "
                f"and yields {pixels.min():.3g} to {pixels.max():.3g}, mean {pixels.mean():.3g}"
            )
    return faults


def _fractions(example: Example) -> np.ndarray:
    pixels = np.concatenate(list(example.images.values()), -1).astype(np.float32)
    return (pixels - example.range[0]) / span(example.range)
