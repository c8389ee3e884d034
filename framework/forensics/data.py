"""Was it the data? Rebuild examples stage by stage, and find the first bad value."""

import dataclasses
from collections.abc import Collection, Iterable

from framework.core.errors import RecordError, join_truncated
from framework.forensics.incident import Incident
from framework.index.dataset import DatasetIndex
from framework.index.loading import describe_failure
from framework.pipeline.chain import READ, config_path
from framework.pipeline.guards import first_bad_value
from framework.pipeline.pipeline import Pipeline


def examine_data(
    pipeline: Pipeline, suspects: Iterable[tuple[int, int]], quarantine: Collection[int] = ()
) -> Incident | None:
    """`suspects` are pairs of a record and its position in the stream. The first culprit speaks for the incident."""
    found = [
        incident for record, position in suspects if (incident := _examine(pipeline, record, position, quarantine))
    ]
    if not found:
        return None
    first = found[0]
    guilty = list(dict.fromkeys(record for incident in found for record in incident.guilty))
    others = [pipeline.index.names[record] for record in guilty if record not in first.guilty]
    summary = first.summary + (f" Also at fault in this batch: {join_truncated(others)}." if others else "")
    details = {**first.details, "faults": [incident.summary for incident in found]}
    return dataclasses.replace(first, guilty=guilty, summary=summary, details=details)


def _examine(pipeline: Pipeline, record: int, position: int, quarantine: Collection[int]) -> Incident | None:
    names = pipeline.index.names
    trace, error = pipeline.trace(record, position)
    involved = {*(error.records if error else ()), *(other for output in trace for other in output.records)}
    if involved & set(quarantine):
        return None  # its slot is blank already
    for place, output in enumerate(trace):
        if not (bad := first_bad_value(output.example)):
            continue
        own = [seen for seen in trace[: place + 1] if seen.records[0] == output.records[0]]
        own += [] if output.partner else [seen for seen in trace[place + 1 :] if not seen.partner]
        who, path = join_truncated(names[number] for number in dict.fromkeys(output.records)), config_path(output.stage)
        details = {"field": bad.field, "position": bad.position, "value": bad.value, "parameters": output.params}
        details["mixed_records"] = [names[number] for number in sorted(involved)] if len(involved) > 1 else []
        if output.stage == READ:
            summary, advice = f"record {who} is bad as read: {bad.message}.", "Correct that record, or remove it."
        else:
            drawn = ", ".join(f"{name}={_brief(value)}" for name, value in output.params.items())
            summary = f"{path} spoilt {who}, which was clean before it: {bad.message}." + (
                f" It drew {drawn}." if drawn else ""
            )
            advice = f"Correct {path}, or the range that it declares."
        return Incident(
            cause="record" if output.stage == READ else "stage",
            summary=summary,
            advice=advice,
            guilty=list(dict.fromkeys(output.records)),
            stage=output.stage,
            details=details,
            trace=own,
        )
    if error is None:
        return None
    who = join_truncated(names[number] for number in error.records)
    if error.stage == READ:
        summary = f"record {who} cannot be read: {_why_unreadable(pipeline.index, error.records[0]) or error}."
        return Incident(
            cause="record",
            summary=summary,
            advice="Restore it, or remove it.",
            guilty=error.records,
            stage=READ,
            unreadable=True,
        )
    path = config_path(error.stage)
    return Incident(
        cause="stage",
        summary=f"{path} fails on {who}: {error}",
        advice=f"Correct {path}.",
        guilty=error.records,
        stage=error.stage,
        trace=trace,
    )


def _why_unreadable(index: DatasetIndex, record: int) -> str | None:
    try:
        index.read(record)
    except (RecordError, OSError) as error:
        return describe_failure(error)[1]
    return None


def _brief(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
