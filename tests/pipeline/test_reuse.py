"""What a start remembers, and what a run traces only once."""

import dataclasses

import numpy as np

from framework.engine.train.feed import evaluation_pipeline, open_reader
from framework.pipeline import dry_run
from tests.support import CLASSIFIER, building, data


def test_a_dry_run_is_remembered_until_its_samples_stages_or_seed_change(monkeypatch, tmp_path):
    monkeypatch.setenv("INTERLOCK_CACHE", str(tmp_path / "cache"))
    runs = []
    monkeypatch.setattr(dry_run, "_faults", lambda *_: runs.append(1) or [("stage_collapse", "it is flat")])
    resolved = building.resolved(f"{CLASSIFIER} {data.folders()}")
    pipeline, findings = building.pipeline(resolved), resolved.findings
    runner = pipeline.runner

    def is_run(has_foreign_code=False, **changes):
        pipeline.runner, before = dataclasses.replace(runner, **changes), len(runs)
        findings.all.clear()
        dry_run.dry_run(pipeline, findings, has_foreign_code)
        assert [(found.action, found.fault.message) for found in findings.all] == [("error", "it is flat")]
        return len(runs) > before

    assert is_run() and not is_run() and is_run(has_foreign_code=True)
    assert is_run(seed=1) and is_run(stages=runner.stages[1:])
    assert is_run(read=lambda record: runner.read(record).map_images(lambda image: image // 2))


def test_one_evaluation_dataset_serves_whichever_records_are_wanted():
    resolved, wanted = building.resolved(f"{CLASSIFIER} {data.folders()}"), []
    batches = evaluation_pipeline(resolved, open_reader(resolved)).batches(lambda: np.array(wanted, np.int32), 2)
    for records, expected in [([3, 1, 4], [[3, 1], [4]]), ([5], [[5]])]:
        wanted[:] = records
        assert [batch["records"].numpy()[:, 0].tolist() for batch in batches] == expected
