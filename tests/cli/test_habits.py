"""Commands in other tools' words get the line to type, and that line works."""

import shlex
import shutil

import pytest

from framework.cli.commands import COMMANDS
from framework.cli.habits import refuse_habits
from framework.cli.hydra_app import train_parser
from framework.cli.syntax import Syntax
from framework.workflows.inspection.suggestion import USUAL_WEIGHTS
from tests.support import building, data

TUNED = f"model.weights={USUAL_WEIGHTS}"
TRAININGS = {
    "epochs=5 lr=0.01 seed=3": "train.epochs=5 optimizer.learning_rate=0.01 seed=3",
    "+epochs=5 batch=-1 imgsz=320": "train.epochs=5 train.batch_size=auto 'input.size=[320,320]'",
    "--epochs 5 --batch-size=4 --img 96x128": "train.epochs=5 train.batch_size=4 'input.size=[96,128]'",
    "--recipe classifier --seed 3 --train.steps 9": "+recipe=classifier seed=3 train.steps=9",
    "lr0=0.1 lrf=0.2 optimizer=SGD": "optimizer.learning_rate=0.1 optimizer.final_rate=0.2 optimizer=sgd",
    "train.lr=0.1 trainer.max_epochs=2": "optimizer.learning_rate=0.1 train.epochs=2",
    "patience=3 val_fraction=0.2 amp=False": "train.patience=3 data.val_fraction=0.2 runtime.precision=float32",
    "data --device 0": "data=auto data.root=data runtime.device=gpu",
    "data=data": "data=auto data.root=data",
    "data=data/data.yaml": "data=auto data.root=data/data.yaml",
    "--data data/data.yaml --device cpu": "data=auto data.root=data/data.yaml runtime.device=cpu",
    "dataset=data data=yolo": "data.root=data data=yolo",
    "model=yolov8n.pt workers=8": f"+recipe=ssd_mobilenet_small {TUNED}",
    "task=segment model=yolo11s-seg.pt pretrained=True": f"+recipe=instance_masks {TUNED}",
    "model=yolov8n-cls.yaml mosaic=0.5": "+recipe=classifier",
    "+recipe=unet --weights yolov5s.pt": f"+recipe=unet {TUNED}",
    "--arch resnet50": "model.backbone=resnet50",
    "project=runs name=first": "hydra.run.dir=runs/first",
    "--out runs/first": "hydra.run.dir=runs/first",
}
OTHERS = {
    "train -m lr=0.1,0.2 --out grid": "train -m optimizer.learning_rate=0.1,0.2 hydra.sweep.dir=grid",
    "train device=cuda:1": "CUDA_VISIBLE_DEVICES=1 train runtime.device=gpu",
    "train 'data=my photos/a.yaml'": "train data=auto 'data.root=my photos/a.yaml'",
    "check data=s3://sets/cells --json": "interlock check data=auto data.root=s3://sets/cells --json",
    "val task=detect model=run split=test": "interlock evaluate run eval.split=test",
    "predict source=photos model=run conf=0.4": "interlock predict run photos --min-score 0.4",
    "export run format=tflite int8=True imgsz=64": "interlock export run --format tflite --int8 --size 64 64",
    "resume run epochs=9": "interlock resume run train.epochs=9",
}


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)


def line_to_type(cli, command):
    return cli(command, 2).err.splitlines()[-1].strip()


@pytest.mark.parametrize("typed", TRAININGS)
def test_a_training_is_corrected_to_one_that_plans(cli, typed):
    data.yolo(["0 .5 .5 .4 .4"] * 2, "[cat]")
    assert line_to_type(cli, f"train {typed}") == f"train {TRAININGS[typed]}"
    building.plan(TRAININGS[typed])


def test_a_yolo_description_is_read_by_the_corrected_line(cli):
    data.yolo(["0 .5 .5 .4 .4"] * 4, "[cat]")
    corrected = line_to_type(cli, "check data=data/data.yaml validate=none --json")
    assert cli(corrected.removeprefix("interlock ")).json["classes"] == ["cat"]


@pytest.mark.parametrize("typed", OTHERS)
def test_any_command_is_corrected(cli, typed):
    data.write("run/config.yaml", "")
    assert line_to_type(cli, typed) == OTHERS[typed]


@pytest.mark.parametrize(
    "typed",
    [
        "train data=voc data.root=voc model=ssd optimizer=sgd task=detection recipe=unet ~augment.zoom +seed=1",
        "train -m data=voc,coco model.weights=timm/resnet18.a1_in1k --from run --step 5",
        "train --config-dir my data=mine data.batch=2 model.lr=3 'data={_target_:mine.Source,root:a/b}'",
        "train --config-dir=my +dataset=small seed=1",
        "export run input.size=[8,8] model.weights=mine",
        "train data=bosh train.batchsize=4 nonsense=1 --cfg job",
        "predict run photos --min-score size=0.5 --scale 2",
        "compare lr=0.1 lr=0.2",
        "evaluate run model=ssd",
    ],
)
def test_what_is_no_habit_is_left_alone(typed):
    for path in ("voc/a", "mine/a", "my/data/mine.yaml", "my/dataset/small.yaml", "lr=0.1/a", "lr=0.2/a", "seed=1/a"):
        data.write(path, "")
    name, *arguments = shlex.split(typed)
    parser = train_parser() if name == "train" else COMMANDS[name].parser()
    assert refuse_habits(Syntax.of(parser), arguments) is None


def test_a_secret_is_not_repeated(cli):
    assert "hunter2" not in cli("train epochs=1 +hydra.job.env_set.API_TOKEN=hunter2-hunter2", 2).err
