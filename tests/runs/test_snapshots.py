import numpy as np

from framework.runs.snapshots import Snapshots


def test_a_resume_replaces_the_latest_snapshots_but_not_an_incidents(tmp_path):
    for step in (3, 5):
        np.savez(tmp_path / f"step-{step:09d}.npz")
    snapshots = Snapshots(tmp_path, every=0, latest=1, budget_bytes=1e6, kept=[3])
    snapshots.offer(6, dict)
    snapshots.save_latest()
    snapshots.close()
    assert sorted(int(path.stem[5:]) for path in tmp_path.glob("*.npz")) == [3, 6]
