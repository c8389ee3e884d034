"""Runs and sweeps that each release stored, without their pages. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

from framework.runs.provenance import cpu_flags
from tests.support import CLASSIFIER, DEMO, building, read, slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = ("b531910", "00266f9")


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", [slow("detector"), slow("unet")])
def test_an_interrupted_run_evaluates_replays_resumes_and_exports(cli, release, name):
    shutil.copytree(FIXTURES / release / name, "run")
    (then,), lines = read("run/evaluations.jsonl"), read("run/steps.jsonl")
    now = cli("evaluate run --json").json
    assert (now["records"], now["loss"]) == (then["records"], pytest.approx(then["loss"], rel=1e-3))
    replayed = cli("replay run --step 4 --json", None)
    if not replayed.json["matches_snapshot"]:  # the first release's float pixels round by the CPU, which had AVX2
        assert (release, name) == ("b531910", "detector")
        assert "avx512f" in cpu_flags() or "hardware.cpu" in replayed.err
    cli("resume run")
    assert read("run/steps.jsonl")[:4] == lines and read("run/manifest.json")["status"] == "finished"
    assert not Path("run-fork1").exists()
    cli("export run --format saved_model --out model")


@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_is_compared_as_it_was(cli, release):
    shutil.copytree(FIXTURES / release / "sweep", "sweep")
    (then,) = read("sweep/compare.json")["groups"]
    cli("resume sweep")
    (now,) = cli("compare sweep --json").json["groups"]
    assert (now["seeds"], now["mean"]) == (2, then["mean"])


@pytest.mark.parametrize("setting", ["layout_version=1", "full_tiff=false"])
def test_a_setting_that_is_gone_gives_its_upgrade_step(cli, setting):
    assert "Remove it." in cli(f"check +recipe=classifier data.{setting}", 2).err


def test_a_classifier_starts_from_the_seeds_that_it_had_in_the_releases():
    """Or their runs would not reproduce. The number is from a checkpoint that `00266f9` wrote."""
    (seed,) = building.train_step(f"{CLASSIFIER} {DEMO}").state.model.seeds
    assert seed.numpy().tolist() == [841597327, 0]
