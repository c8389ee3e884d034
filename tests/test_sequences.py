"""The quick set of `python -m benchmarks.sequences`."""

import dataclasses

import numpy as np
import pytest

from benchmarks.sequences.cases import LAYOUTS, Case
from benchmarks.sequences.sequence import BrokenRuleError, Trial

# Masks stand for pictures, and classes for tags and numbers. Objects take minutes, so only the long set has them.
SEEDS = {task: seed for seed, task in enumerate(LAYOUTS) if task in ("classes", "masks")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS.values(), ids=list(SEEDS))
def test_a_sequence_of_commands_keeps_every_rule(seed):
    Trial(Case.of(seed)).run()


@pytest.mark.slow
def test_a_leak_breaks_a_rule(monkeypatch):
    monkeypatch.setattr("framework.index.splits.relations.name_groups", lambda names, labels: np.arange(len(labels)))
    monkeypatch.setattr("framework.index.splits.relations._runs", lambda *_: [])
    case = dataclasses.replace(Case.of(0), layout="image_folder", relation="clips", given_val=False)
    with pytest.raises(BrokenRuleError, match="trained on and scored"):
        Trial(case).run()
