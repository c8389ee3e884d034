"""What `predict` does to be fast, and that it changes no result."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from framework.engine.predict.predictor import Predictor
from framework.runs.run import Run
from framework.workflows.prediction import inputs
from framework.workflows.prediction.labeller import predictor_for
from framework.workflows.prediction.predict import open_inference
from framework.workflows.thresholds import thresholds_for
from tests.support import data, slow, start


@pytest.mark.parametrize("task", ["detection", slow("instance_masks"), slow("keypoints"), slow("rotated_boxes")])
def test_sparing_the_low_scores_leaves_the_others_as_they_were(trained, task):
    inference, pixels = open_inference(Run.open(trained(task)), min_score=0.001), data.picture("a.png", 32, 64)
    everything = Predictor(inference)(pixels)
    least = float(everything["scores"][3])
    assert everything["scores"][-1] < 0.99 * least

    spared, wanted = Predictor(inference, least)(pixels), (everything["scores"] >= least).sum()
    assert wanted <= len(spared["scores"]) < len(everything["scores"])
    for name, values in everything.items():
        np.testing.assert_allclose(spared[name][:wanted], values[:wanted], atol=1e-4)


def test_nothing_is_spared_that_is_shown_ranks_an_image_or_passes_a_best_threshold(trained):
    run = Run.open(trained("detection"))
    inference = open_inference(run)

    def spared(min_score, best):
        inference.scores = {"per_class": {name: {"threshold": best} for name in inference.problem.class_names}}
        thresholds = dataclasses.replace(thresholds_for(run, inference, None), least=min_score)
        return predictor_for(inference, thresholds)._task.unread_score

    assert [spared(0.3, 0.5), spared(0.05, 0.5), spared(0.3, 0.02)] == pytest.approx([0.099, 0.0495, 0.0198])


def test_a_detector_of_the_users_that_refines_is_spared_nothing(trained):
    task = open_inference(Run.open(trained("detection"))).task
    theirs = object.__new__(type("Theirs", (type(task.model),), {}))
    vars(theirs).update(vars(task.model))
    assert task.sparing(0.5).unread_score and not dataclasses.replace(task, model=theirs).sparing(0.5).unread_score


@pytest.mark.parametrize("stills, animated, threads", [(1, 0, 8), (2, 0, 4), (9, 0, 1), (3, 1, 8), (0, 0, 8)])
def test_images_that_go_side_by_side_share_out_the_cores(monkeypatch, stills, animated, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for number in range(stills):
        data.picture(f"photos/{number}.png", 8, 8)
    if animated:
        Image.new("L", (8, 8)).save("photos/a.gif", save_all=True, append_images=[Image.new("L", (8, 8), 99)])
    assert inputs.op_threads_for([Path("photos")]) == threads


@pytest.mark.parametrize("overrides, threads", [("", 8), ("runtime.threads=3", 3)])
def test_the_command_is_not_bound_to_the_threads_that_trained_the_run(cli, copy_of, monkeypatch, overrides, threads):
    copy_of("classification")
    data.picture("a.png", 8, 8)
    configs = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setattr("framework.cli.command.set_up_process", configs.append)
    cli(f"predict run a.png {overrides} --out out --no-draw")
    assert [config["runtime"]["threads"] for config in configs] == [threads]


@pytest.mark.slow
def test_one_image_needs_no_reference_convolution_on_avx2(copy_of):
    """oneDNN names each kernel that it runs. Its reference kernel is a hundred times slower than the others."""
    copy_of("detection")
    data.picture("a.png", 128, 224)
    watched = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    printed = "".join(start("predict run a.png --out out", env=os.environ | watched).communicate())
    assert "convolution," in printed and "convolution,ref" not in printed
