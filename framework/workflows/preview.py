"""Samples after each stage."""

from pathlib import Path

from framework.core.console import say, table
from framework.core.errors import ConfigError
from framework.engine.train.feed import open_reader, training_pipeline
from framework.io.outputs import claim
from framework.pipeline.chain import READ, config_path
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan
from framework.reports.drawing import contact_sheet, draw, save_picture
from framework.reports.pages import write_page
from framework.reports.traces import real_range, show_trace


def preview(plan: Plan, folder: Path, samples: int) -> str:
    """The first examples of the training stream. Findings do not stop it: pictures are how one judges them."""
    claim([folder / "preview.html", folder / "preview.png"])
    resolved = ResolvedPlan.of(plan)
    resolved.refuse_if_unusable()
    say(resolved.describe())
    pipeline, traces, failures = training_pipeline(resolved, open_reader(resolved)), [], []
    for position, record in enumerate(pipeline.sampler.records_at(range(samples))):
        outputs, error = pipeline.trace(record, position)
        name = resolved.index.names[record]
        traces += [(name, [seen for seen in outputs if not seen.partner])] if outputs else []
        if error:
            failures.append(
                f"{'reading' if error.stage == READ else config_path(error.stage)} fails on {name}: {error}"
            )
    if not traces:
        resolved.findings.refuse_errors("")
        raise ConfigError(failures[0], "`interlock check` with the same settings lists every fault.")
    shown = [(name, show_trace(trace)) for name, trace in traces]
    write_page(folder / "preview.html", "preview", traces=shown, failures=failures)
    longest = max(len(trace) for _, trace in traces)
    whole = [seen for _, trace in traces if len(trace) == longest for seen in trace]
    captions = [f"{seen.stage} {real_range([seen.example])}" for seen in whole]
    save_picture(
        folder / "preview.png", contact_sheet([draw(seen.example, side=220) for seen in whole], captions, longest)
    )
    columns = [whole[place::longest] for place in range(longest)]
    rows = [
        (view["stage"], view["declared"], real_range([seen.example for seen in column]))
        for view, column in zip(show_trace(whole[:longest]), columns, strict=True)
    ]
    return "\n".join(
        [table(("stage", "declared", "real"), rows), *failures, f"pictures: {folder / 'preview.html'} and preview.png"]
    )
