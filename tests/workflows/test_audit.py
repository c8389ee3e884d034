import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from framework.runs.run import Run
from framework.runs.sweep import Job, Sweep
from framework.workflows.audit.history import excess_losses
from tests.support import building, data, read, slow

_MEMORISER = "+recipe=classifier model=custom model.fn=tests.support.keras_code.linear model.input_range=[-1,1]"
_MEMORISER += " data=numpy data.root=set.npz data.range=[0,1] augment=none validate=none train.batch_size=16"
_MEMORISER += " optimizer.learning_rate=0.01 optimizer.warmup=0.1"


def two_greys(wrong):
    """Dark and light noise, by which a model can tell the images apart. `wrong` get the other label."""
    truth = np.arange(64) % 2
    images = np.random.RandomState(0).rand(64, 8, 8, 3) * 0.7 + 0.3 * truth[:, None, None, None]
    np.savez("set.npz", x=images.astype(np.float32), y=truth ^ np.isin(range(64), wrong))


def ranked(result):
    return [int(entry["record"].rpartition("#")[2]) for entry in result.json["records"]]


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("detection", {"missed_object", "spurious_box", "wrong_class", "loose_box"}),
        slow("segmentation", {"wrong_mask"}),
        slow("multilabel", {"missed_tag", "spurious_tag"}),
        slow("regressor", {"wrong_number"}),
    ],
)
def test_every_record_is_ranked_and_pictured(cli, trained, task, kinds):
    entries = cli(f"audit {trained(task)} --out audit --pictures 3 --json").json["records"]
    records = read(trained(task) / "records.jsonl")
    assert {one["record"]: one["held_out"] for one in entries} == {
        one["name"]: one["split"] != "train" for one in records
    }
    scores = [entry["score"] for entry in entries]
    assert scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1
    assert {entry["kind"] for entry in entries} <= {*kinds, "none"}
    page = Path("audit/audit.html").read_text()
    with Path("audit/audit.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(1 + len(entry["also"]) for entry in entries)
    assert page.count("<figure>") == 3 and f"3. {rows[2]['record']}" in page and "model-labelled" in page


def test_memorised_labels_are_found_and_the_trimmed_table_leaves_them_out(cli):
    two_greys(wrong=[5, 20])
    cli(f"train {_MEMORISER} data.val_fraction=0 train.steps=300 hydra.run.dir=run")
    assert cli("evaluate run eval.split=train --trust --json").json["accuracy"] == 1
    result = cli("audit run --trust --out audit --pictures 2 --json")
    first = {entry["record"]: (entry["kind"], entry["suggestion"]) for entry in result.json["records"][:2]}
    assert first == {"set.npz#5": ("wrong_class", "1"), "set.npz#20": ("wrong_class", "0")}

    table = Path("audit/audit.csv")
    with table.open() as file:
        assert [row["record"] for row in csv.DictReader(file)] == [one["record"] for one in result.json["records"]]
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:3]))
    assert building.index(f"{_MEMORISER} data.exclude={table}").excluded.tolist() == [5, 20]
    assert "audit.csv would be lost" in cli("audit run --trust --out audit", 2).err


@pytest.mark.slow
def test_corrected_labels_lose_their_history_and_other_classes_are_refused(cli):
    two_greys(wrong=[5, 20])
    cli(f"train {_MEMORISER} data.val_fraction=0 train.steps=40 hydra.run.dir=run")
    two_greys(wrong=[20])
    result = cli("audit run --trust --pictures 0 --json")
    assert ranked(result)[0] == 20
    assert not any(entry["held_out"] for entry in result.json["records"])  # the weights did see that image
    assert "but run learnt 0, 1" in cli("audit run --trust data.classes=[dark,light]", 3).err


@pytest.mark.slow
def test_a_run_that_logged_no_example_losses_is_audited_with_a_warning(cli, copy_of):
    copy_of("classification")
    lines = [{key: own for key, own in line.items() if key != "example_losses"} for line in read("run/steps.jsonl")]
    data.write("run/steps.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    result = cli("audit run --pictures 0 --json")
    assert len(result.json["records"]) == len(read("run/records.jsonl")) and "memorised can hide" in result.err


def test_losses_from_before_a_change_of_data_are_not_used():
    def run(name, losses, **manifest):
        lines = ({"step": n, "records": [0, 1, 2], "example_losses": own} for n, own in enumerate(losses, 1))
        data.write(f"{name}/steps.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        data.write(f"{name}/manifest.json", json.dumps(manifest))
        return Run(name)

    losses, origin = [[9, 1, 1], [1, 1, 3]], {"run": str(Path("parent").resolve()), "step": 1}
    run("parent", losses[:1], data_fingerprint="old")
    assert excess_losses(run("same", losses, data_fingerprint="old", parent=origin), 3).tolist() == [4, 0, 1]
    assert excess_losses(run("other", losses, data_fingerprint="new", parent=origin), 3).tolist() == [0, 0, 2]
    shutil.rmtree("parent")
    assert excess_losses(Run("same"), 4).tolist() == pytest.approx([0, 0, 2, np.nan], nan_ok=True)


@pytest.mark.slow
def test_folds_judge_each_record_by_the_model_that_never_saw_it(cli):
    two_greys(wrong=[5, 20])
    jobs = [Job(str(fold), {}, {}) for fold in range(2)]
    Sweep(Path("sweep"), jobs).save()
    assert "no job of sweep has finished" in cli("audit sweep", 2).err
    for fold, held_out in enumerate([32, 64]):
        cli(f"train {_MEMORISER} data.folds=2 data.fold={fold} train.steps=60 hydra.run.dir=sweep/{fold}")
        result = cli("audit sweep --trust --pictures 4 --json")
        assert sum(entry["held_out"] for entry in result.json["records"]) == held_out
        assert ("no finished job held out 32" in result.err) == (fold == 0)
    assert set(ranked(result)[:2]) == {5, 20} and len(ranked(result)) == 64
