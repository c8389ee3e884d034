"""The audit itself: every record through its judge, and the ranking."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.core.console import progress
from framework.io.outputs import claim
from framework.io.storage import write_json, write_text
from framework.io.tables import to_csv
from framework.plan.scale import Scale
from framework.reports.audit_page import SUSPECT, Shown, audit_rows, suggestions, write_audit_page
from framework.reports.drawing import draw
from framework.runs.run import Run
from framework.tasks.auditing.base import Auditor, Doubt
from framework.workflows.audit.judges import Judge, judges_of
from framework.workflows.opening import Amend

_NOTABLE = 0.05  # below this score, a doubt is not put in words
PICTURED = 60


def audit(
    runs: Sequence[Run],
    folder: Path,
    amend: Amend = dict,
    trust: bool = False,
    shown: int = PICTURED,
    scale: Scale = None,
) -> dict[str, Any]:
    """Writes `audit.csv`, `audit.html` and `audit.json`."""
    claim(folder / name for name in ("audit.csv", "audit.html", "audit.json"))
    judges = judges_of(runs, amend, trust, scale)
    index, auditor = judges[0].resolved.index, run_auditor(judges)
    training = {record: excess for judge in judges for record, excess in judge.training().items()}
    seen = {record for judge in judges for record in judge.records[judge.seen[judge.records]].tolist()}
    doubts = auditor.doubts(training)
    ranking = sorted(doubts, key=lambda record: (-doubts[record][0].score if doubts[record] else 0, record))
    # Which fold was `val` differs from job to job, so a sweep shows the splits of the files.
    names, splits = (
        (index.catalog.notes["splits"], index.catalog.splits) if len(judges) > 1 else (index.split_names, index.splits)
    )
    entries = [
        {"record": index.names[record], **_entry(doubts[record])}
        | {"split": names[splits[record]], "held_out": record not in seen}
        for record in ranking
    ]
    document = {
        "runs": [judge.run.folder for judge in judges],
        "suggestions": "model-labelled",
        "suspects": sum(entry["score"] >= SUSPECT for entry in entries),
        "unranked": [name for record, name in enumerate(index.names) if record not in doubts],
        "records": entries,
    }
    write_text(folder / "audit.csv", to_csv(audit_rows(document)))
    write_json(folder / "audit.json", document)
    rows = suggestions([entry | {"number": record} for record, entry in zip(ranking, entries, strict=True)])
    cards = {(row["number"], row["place"]): row for row in rows[:shown] if doubts[row["number"]]}
    pictures = dict(_pictures(judges, auditor, doubts, cards))
    write_audit_page(folder / "audit.html", document, [Shown(row, pictures[key]) for key, row in cards.items()])
    return document


def run_auditor(judges: Sequence[Judge]) -> Auditor:
    """The task's auditor, once it has every record's prediction."""
    first = judges[0].resolved
    scales = np.array(first.view.scales)
    for judge in judges:
        scales[judge.records] = judge.resolved.view.scales[judge.records]
    auditor = first.plan.task.auditor(first.index, scales)
    examples = (one for judge in judges for one in judge.examples(judge.records))
    for one in progress("audit", examples, total=sum(len(judge.records) for judge in judges)):
        auditor.add(one.record, one.prediction, one.example, one.loss)
    return auditor


def _entry(doubts: Sequence[Doubt]) -> dict[str, Any]:
    first, *others = doubts or [Doubt(0.0, "none")]
    stated = first if first.score >= _NOTABLE else Doubt(first.score, "none")
    return _plain(stated) | {"also": [_plain(doubt) for doubt in others if doubt.score >= SUSPECT]}


def _plain(doubt: Doubt) -> dict[str, Any]:
    return dataclasses.asdict(doubt) | {"score": round(float(doubt.score), 6)}


def _pictures(
    judges: Sequence[Judge], auditor: Auditor, doubts: dict[int, list[Doubt]], wanted: Collection[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], Any]]:
    """`wanted` holds records, each with the place of a doubt among its own."""
    for judge in judges:
        for one in judge.examples(np.intersect1d(judge.records, [record for record, _ in wanted]).astype(np.int32)):
            for place, doubt in enumerate(doubts[one.record]):
                if (one.record, place) in wanted:
                    views = auditor.views(one.record, one.prediction, one.example, doubt)
                    side = 260 if len(views) > 1 else 200
                    yield (one.record, place), {caption: draw(view, side) for caption, view in views.items()}
