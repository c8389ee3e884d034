"""A last look at what the best weights make of the data, for the report."""

import heapq
import math
from collections.abc import Collection

import numpy as np

from framework.engine.evaluation import EvaluationError, Evaluator, ScoredExample
from framework.plan.resolved import ResolvedPlan
from framework.reports.run_page import Review
from framework.runs.checkpoints import Checkpoint

_SHOWN, _MOST_EXAMINED = 8, 5000
_SHARE_OF_TRAINING = 0.05  # in pixels


def review(resolved: ResolvedPlan, evaluator: Evaluator, best: Checkpoint, quarantine: Collection[int]) -> Review:
    """Validation records first, then as many training records as is quick."""
    index = resolved.index
    shuffled = [np.random.RandomState(0).permutation(index.indices(split)) for split in ("val", "train")]
    records = np.concatenate(shuffled)[:_MOST_EXAMINED]
    records = records[~np.isin(records, list(quarantine))]
    budget = _SHARE_OF_TRAINING * resolved.steps * resolved.batch_size * math.prod(resolved.size)
    affordable = ((index.sizes[records] * resolved.view.scales[records]).prod(1).cumsum() <= budget).sum()
    records = records[: max(affordable, _SHOWN)]
    samples: list[ScoredExample] = []
    hardest: list[ScoredExample] = []
    try:
        for scored in evaluator.examples(evaluator.network.state_from(best.arrays), records):
            samples = [*samples, scored][:_SHOWN]
            hardest = heapq.nlargest(_SHOWN, [*hardest, scored], key=lambda scored: scored.loss)
    except EvaluationError:  # a faulty record that training never reached is no reason to lose the report
        return Review(samples, [], 0)
    return Review(samples, hardest, len(records))
