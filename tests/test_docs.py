"""The manual's commands and code, run on tiny data."""

import gzip
import importlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from framework.cli.commands import COMMANDS
from framework.runs.sweep import Sweep
from framework.workflows.sweeps import jobs, search
from framework.workflows.tune.trials import Trials
from tests.support import data, read, slow
from tests.support.od import PIPELINE

REPOSITORY = Path(__file__).parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
TUTORIAL = REPOSITORY / "docs/tutorial.md"
TINY = " train.steps=3 train.batch_size=2 eval.recalibrate=1 cache.frames=false"
TINY_DETECTOR = " model.backbone=mobilenet_fused model.width=0.25 input.size=[32,32]"
TOY_DETECTOR = f"{TINY_DETECTOR} model.channels=8 model.strides=[4] train.batch_size=8 augment=none eval.recalibrate=2"
TOY_DETECTOR += " model.refine_boxes=true"  # as the pretrained recipe has it
PAINTS = {"RBC": (230, 30, 30), "WBC": (240, 240, 255)}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shell_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()


def commands(page):
    parts = (part.partition(" > ")[0] for line in shell_lines(page) for part in line.split("&&"))
    parts = (part.strip().removeprefix(".venv/bin/") for part in parts)
    return [part.removeprefix("interlock ") for part in parts if part.startswith(("train ", "interlock "))]


def write_examples():
    boxes = [[("cat", 10, 10, 60, 60)]] * 10
    for root in ("cells", "BCCD"):
        data.voc(boxes, root)
    data.yolo(["0 .5 .5 .4 .4"] * 10, "[cat]", "lights")
    data.picture("photos/a.png", 128, 224)
    rows = (",".join(map(str, [*data.noise(28, 28, 1).ravel(), row % 2])) for row in range(20))
    data.write("digits.csv.gz", gzip.compress("\n".join(rows).encode()))
    data.write("wrong.csv", 'record,suggestion,label\nJPEGImages/0.png,"add cat [70, 70, 90, 90]",')
    for split in ("train", "test"):
        data.picture(f"bstld/rgb/{split}/0.png", 64, 64)
        data.write(
            f"bstld/{split}.yaml",
            f"- {{path: rgb/{split}/0.png, boxes: [{{label: Red, x_min: 1, x_max: 9, y_min: 1, y_max: 20}}]}}",
        )
        data.shard(f"data/{split}.record", [data.od_record() for _ in range(3)])
    data.write("data/map.pbtxt", "item { id: 1 name: 'cat' }")
    data.write("pipeline.config", PIPELINE)
    data.write("my/data/stripes.yaml", "_target_: mine.Stripes\nrange: [0, 255]")


@pytest.mark.parametrize(
    "page",
    [page if page.name == "README.md" else slow(page) for page in PAGES if commands(page) and page != TUTORIAL],
    ids=lambda page: page.name,
)
def test_commands_and_code_run(cli, page, monkeypatch):
    """A `train` whose folder is used later really trains. Any other is planned in full, and stopped there."""
    write_examples()
    code = data.write("mine.py", "\n\n".join(blocks(page, "python")))
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    for command in commands(page):
        # The tutorial and the tests of exports run these.
        if re.match("export .*(--format onnx|--int8)|evaluate .*--export .*onnx", command):
            name, *arguments = shlex.split(command)
            COMMANDS[name].parse(arguments)
            continue
        with monkeypatch.context() as patch:
            status = 3 if "action=error" in command else 0
            if command.startswith("train "):
                command += TINY + TINY_DETECTOR * ("ssd_mobilenet" in command and "weights" not in command)
            if command.startswith(("ablate ", "tune ")):
                command += " train.steps=3"
            if re.match("ablate|tune|train -m|resume outputs/brightness|train .*search", command):
                patch.setattr("framework.cli.launcher.launch", lambda *_: None)
                patch.setattr(jobs, "run_apart", lambda *_, **__: None)
                patch.setattr(Trials, "run_in_turn", lambda *_: None)
                patch.setattr(jobs, "prepare_trunk", lambda _: None)
                patch.setattr(search, "search", lambda sweep, trust: planned_only(sweep))
                status = 3 if "search" not in command else 130
            elif command.startswith("train ") and "hydra.run.dir" not in command:
                patch.setattr("framework.cli.hydra_app.train", lambda *_: planned_only(None))
                status = 130
            cli(shlex.join(shlex.split(command)), status)
    if code.stat().st_size:
        module = importlib.import_module("mine")
        for name in filter(re.compile("test_|in_a_notebook").match, vars(module)):
            getattr(module, name)()


def planned_only(sweep):
    assert sweep is None or Sweep.open(sweep.folder).search
    raise KeyboardInterrupt


def write_toy_smears(photos=36):
    """As BCCD is laid out. A cell is a red or a white square, which a tiny detector learns in seconds."""
    rng = np.random.RandomState(0)
    corners = rng.randint(0, 20, (photos, 2, 2)) + np.array([[0, 0], [28, 28]])
    frames = [
        [(name, x, y, x + 16, y + 16) for name, (x, y) in zip(rng.permutation(list(PAINTS)), pair, strict=True)]
        for pair in corners.tolist()
    ]
    data.voc(frames, "BCCD", (64, 64))
    for number, cells in enumerate(frames):
        pixels = np.kron(rng.randint(0, 90, (8, 8, 3)), np.ones((8, 8, 1))).astype(np.uint8)
        for name, x0, y0, x1, y1 in cells:
            pixels[y0:y1, x0:x1] = PAINTS[name]
        Path(f"BCCD/JPEGImages/{number}.png").unlink()
        Image.fromarray(pixels).save(f"BCCD/JPEGImages/{number}.jpg")


@pytest.mark.slow
def test_the_tutorial_leads_from_photos_to_a_served_model(cli, monkeypatch):
    """Every line but the installation, in order, with a tiny network from scratch in place of the download."""
    write_toy_smears()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    said = {}
    for line in shell_lines(TUTORIAL)[1:]:
        command = line.removeprefix("interlock ")
        if "model.weights=" in line:
            command += f" model.weights=null {TOY_DETECTOR}"
        if line.startswith(("train ", "interlock ")):
            said[" ".join(command.split()[:2])] = cli(command).out
        else:
            subprocess.run(["bash", "-ec", f'shuf() {{ head "$@"; }}; {line}'], check=True)  # the same 30 each time

    assert "30 records" in said["inspect cells"] and "model-labelled" in said["inspect draft"]
    assert len(list(Path("draft/Annotations").iterdir())) == 6
    served, predicted = read("found.jsonl"), read("found/predictions.json")
    assert {name for entry in served for name in entry["classes"]} == set(PAINTS)
    found = [{Path(one["image"]).name: sorted(one["classes"]) for one in entries} for entries in (served, predicted)]
    assert found[0] == found[1]


def test_the_config_reference_is_current():
    pages = runpy.run_path(str(REPOSITORY / "docs/reference.py"))["pages"]()
    files = [*REPOSITORY.glob("docs/config/*"), REPOSITORY / "docs/config.md"]
    assert pages == {path: path.read_text() for path in files}


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)\)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
