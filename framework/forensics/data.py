"""Was it the data? Rebuild examples stage by stage, and find the first bad value."""

import dataclasses
from collections.abc import Collection, Iterable

from framework.core.errors import RecordError, join_truncated
from framework.forensics.incident import Incident
from framework.guard.places import Raised
from framework.index.catalog.loading import describe_failure
from framework.index.dataset import DatasetIndex
from framework.pipeline.chain import READ, config_path
from framework.pipeline.pipeline import Pipeline, Targets
from framework.pipeline.stage_runner import StageError, StageOutput


def examine_data(
    pipeline: Pipeline, targets: Targets, suspects: Iterable[tuple[int, int]], quarantine: Collection[int] = ()
) -> Incident | None:
    """`suspects` are pairs of a record and its position in the stream. The first culprit speaks for the incident."""
    traces = (pipeline.trace(record, position, targets) for record, position in suspects)
    found = [incident for trace, error in traces if (incident := _examine(pipeline.index, trace, error, quarantine))]
    if not found:
        return None
    first, names = found[0], pipeline.index.names
    guilty = list(dict.fromkeys(record for incident in found for record in incident.guilty))
    others = [names[record] for record in guilty if record not in first.guilty]
    return dataclasses.replace(
        first,
        guilty=guilty,
        records=[names[record] for record in guilty],
        summary=first.summary + (f" Also at fault in this batch: {join_truncated(others)}." if others else ""),
        details={**first.details, "faults": [incident.summary for incident in found]},
    )


def _examine(
    index: DatasetIndex, trace: list[StageOutput], error: StageError | None, quarantine: Collection[int]
) -> Incident | None:
    involved = {*(error.records if error else ()), *(other for output in trace for other in output.records)}
    if involved & set(quarantine):
        return None  # its slot is blank already
    for place, output in enumerate(trace):
        if output.fault:
            of_record = [seen for seen in trace[: place + 1] if seen.records[0] == output.records[0]]
            of_record += [] if output.partner else [seen for seen in trace[place + 1 :] if not seen.partner]
            return _bad_value(index, output, of_record, sorted(involved))
    return _raised(index, error, trace) if error else None


def _bad_value(index: DatasetIndex, output: StageOutput, trace: list[StageOutput], involved: list[int]) -> Incident:
    bad, guilty = output.fault, list(dict.fromkeys(output.records))
    assert bad
    who, path = join_truncated(index.names[record] for record in guilty), config_path(output.stage)
    details = {"field": bad.field, "position": bad.position, "value": bad.value, "parameters": output.params}
    details["mixed_records"] = [index.names[record] for record in involved] if len(involved) > 1 else []
    if output.stage == READ:
        summary, advice = f"record {who} is bad as read: {bad.message}.", "Correct that record, or remove it."
    else:
        drawn = ", ".join(f"{name}={_brief(value)}" for name, value in output.params.items())
        summary = f"{path} spoilt {who}, which was clean before it: {bad.message}."
        if drawn:
            summary += f" It drew {drawn}."
        advice = f"Correct {path}" + (", or the range that it declares." if bad.code == "range_exceeded" else ".")
    return Incident(
        cause="record" if output.stage == READ else "stage",
        summary=summary,
        advice=advice,
        guilty=guilty,
        stage=output.stage,
        details=details,
        trace=trace,
    )


def _raised(index: DatasetIndex, error: StageError, trace: list[StageOutput]) -> Incident:
    who, raised = join_truncated(index.names[record] for record in error.records), Raised.of(error.__cause__ or error)
    if error.stage == READ:
        summary = f"record {who} cannot be read: {_why_unreadable(index, error.records[0]) or raised}."
        advice = "Restore it, or remove it."
    else:
        path = config_path(error.stage)
        summary, advice = f"{path} fails on {who}. It raised {raised}.", f"Correct {path}."
    return Incident(
        cause="record" if error.stage == READ else "stage",
        summary=summary,
        advice=advice,
        guilty=error.records,
        stage=error.stage,
        details=raised.details(),
        traceback=raised.traceback,
        trace=[output for output in trace if not output.partner],
        unreadable=error.stage == READ,
    )


def _why_unreadable(index: DatasetIndex, record: int) -> str | None:
    try:
        index.read(record)
    except (RecordError, OSError) as error:
        return describe_failure(error)[1]
    except Exception as error:  # a source of the user's own
        return str(Raised.of(error))
    return None


def _brief(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
