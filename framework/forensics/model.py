"""The data was clean. Was it a layer, a loss term, a gradient, or training itself that went wrong?"""

import dataclasses
import statistics
from typing import Any

import numpy as np

from framework.core.errors import join_truncated
from framework.engine.network import ModelState
from framework.engine.progress import Progress
from framework.engine.step import TrainStep, model_inputs, take
from framework.forensics.incident import Incident
from framework.forensics.instruments import Site, guilty_slots, locate_fault
from framework.index.dataset import DatasetIndex
from framework.pipeline.batch import Batch
from framework.plan.plan import Plan

GROWN = 5
_ADVICE = {
    "layer": "Look in that layer for a division, root, logarithm or exponential that can leave its domain.",
    "loss": "Look in that loss for a logarithm or a division that can meet 0.",
    "gradient": "The loss is finite. Look just after that variable for a root, norm or power taken at 0.",
}


def examine_model(train_step: TrainStep, index: DatasetIndex, batch: Batch, progress: Progress) -> Incident:
    """The train step holds the state from before the step."""
    inputs = model_inputs(batch)
    state = train_step.state.model
    site = locate_fault(train_step, state, inputs)
    growth = weight_growth(state, progress)
    if site is None:
        return divergence(train_step.plan, growth, progress, site)

    live = np.flatnonzero(batch["weight"]).tolist()
    slots = [slot for slot in site.slots if slot in live]
    if not slots or len(slots) == len(live):  # batch norm spreads one example's trouble to all
        slots = guilty_slots(lambda group: locate_fault(train_step, state, take(inputs, group)) is not None, live)
    steep = len(progress.norms) > 1 and statistics.median(progress.norms[-3:]) > 100 * progress.first_norm
    if not slots and (growth > GROWN or steep):
        return divergence(train_step.plan, growth, progress, site)

    guilty = list(dict.fromkeys(record for slot in slots for record in batch.records_in(slot)))
    whom = f"for {join_truncated(index.names[record] for record in guilty)}" if guilty else "and no example is special"
    summary, advice = f"the batch is clean, but {site} is not finite {whom}.", _ADVICE[site.cause]
    details: dict[str, Any] = {{"layer": "layer", "loss": "loss_term", "gradient": "variable"}[site.cause]: site.name}
    if train_step.devices.precision != "float32":
        details["overflow"] = _finite_in_float32(train_step, inputs)
        if details["overflow"]:
            summary = f"{site} overflowed in {train_step.devices.precision}: the same step is finite in float32."
            advice, guilty = "Set runtime.precision=float32, or mixed_bfloat16 for its wider range.", []
    return Incident(cause=site.cause, summary=summary, advice=advice, guilty=guilty, details=details)


def weight_growth(state: ModelState, progress: Progress) -> float:
    return float(np.linalg.norm(np.asarray(state.weights, np.float64))) / max(progress.weight_norm, 1)


def divergence(plan: Plan, growth: float, progress: Progress, site: Site | None) -> Incident:
    rate = plan.optimizer.learning_rate
    if site:
        sign = f"{site} is not finite"
    elif progress.losses and progress.losses[-1] >= progress.loss_limit(plan.guard):
        sign = f"the loss stays at {progress.losses[-1]:.3g}, where its best was {progress.best_loss:.3g}"
    else:
        sign = f"the update would take the weights past {plan.guard.weight_growth:g} times their earlier size"
    norms = ", ".join(f"{norm:.3g}" for norm in progress.norms[-6:])
    grown = f" The weights have grown {growth:.3g} times." if growth >= 2 else ""
    history = f" The gradient norm began at {progress.first_norm:.3g}, and was lately {norms}." if norms else ""
    return Incident(
        cause="divergence",
        summary=f"training diverged, and the data is not at fault: {sign}.{grown}{history}",
        advice=f"Lower the rate, as in optimizer.learning_rate={min(rate / 10, 0.005):.2g}, "
        "or lengthen optimizer.warmup.",
        details={"gradient_norms": progress.norms, "losses": progress.losses, "weight_growth": growth},
    )


def _finite_in_float32(train_step: TrainStep, inputs: dict[str, Any]) -> bool:
    devices = dataclasses.replace(
        train_step.devices, precision="float32", names=train_step.devices.names[:1], cluster=None
    )
    return locate_fault(TrainStep(train_step.plan, devices), train_step.state.model, inputs) is None
