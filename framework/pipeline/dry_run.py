"""A few samples through the real stages, to catch before step 1 what only a stage's output can show."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from framework.checks import Fault, StageCollapse
from framework.checks.findings import Finding, Findings
from framework.core.errors import ConfigError
from framework.core.example import Example
from framework.core.ranges import is_bounded, show, span
from framework.pipeline.chain import READ, Stage, config_path
from framework.pipeline.motion import labels_left_behind
from framework.pipeline.pipeline import TrainingPipeline
from framework.pipeline.stage_runner import StageOutput
from framework.transforms import MixingTransform
from framework.transforms.borrowed import Borrowed
from framework.transforms.following import has_spatial_labels

SAMPLES = 8


def dry_run(pipeline: TrainingPipeline, findings: Findings) -> None:
    traces = []
    for position, record in enumerate(pipeline.sampler.records_at(range(SAMPLES))):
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
    for (code, _), fault in faults.items():
        # `drop` is meant for faulty records. A faulty stage is left to the run-time guards then.
        if code in findings.checks and (action := findings.checks[code].chosen_action) != "ignore":
            findings.all.append(Finding(code, "error" if action == "error" else "warn", fault))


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
