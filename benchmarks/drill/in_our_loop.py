"""Faults for `train`. Each function gives the overrides, and what the incident must say."""

import random

import numpy as np

from benchmarks.drill import planted, scenes
from tests.support import data

Case = tuple[str, dict[str, object]]
RECORDS = 24
_PLANTED = planted.__name__
_MODELS = {"detection": "Ssd", "segmentation": "Unet", "regression": "Unet"}


def draw(rng: random.Random) -> Case:
    plant = rng.choices([_record, _stage, _layer, _loss, _divergence], [2, 5, 7, 2, 3])[0]
    settings, expected = plant(rng, rng.randrange(RECORDS))
    common = f"++data.val_fraction=0 validate=none train.balance=0 train.epochs=2 seed={rng.randrange(1000)}"
    return f"{common} {settings}", expected


def _arithmetic(rng: random.Random, least: int = 1, may_compile: bool = True) -> str:
    batch = rng.choice([size for size in (1, 2, 4, 4, 6, 8) if size >= least])
    precision = rng.choices(["float32", "mixed_float16", "mixed_bfloat16"], [4, 1, 1])[0]
    settings = f"train.batch_size={batch} train.accumulate={2 if batch == 8 and rng.random() < 0.5 else 1}"
    settings += f" runtime.precision={precision} runtime.xla={may_compile and rng.random() < 0.2}"
    return f"{settings} augment={rng.choice(['none', 'light', 'standard'])}"


def _record(rng: random.Random, victim: int) -> Case:
    task, container = rng.choice(["classification", "segmentation"]), rng.choice(["h5", "npz", "tfrecord"])
    images, masks, labels, _ = zip(*map(scenes.Scenes(task=task).scene, range(RECORDS)), strict=True)
    x, y = np.array(images, np.float32), np.array(masks if task == "segmentation" else labels)
    position = [rng.randrange(side) for side in x.shape[1:]]
    x[victim, *position] = rng.choice([np.nan, np.inf, -np.inf, 256, -1])
    if container == "h5":
        source = data.hdf5("a.h5", {"x": x, "y": y}, compression="gzip")
    elif container == "npz":
        np.savez("a.npz", x=x, y=y)
        source = "data=numpy data.root=a.npz"
    else:
        answers = [{"mask": data.encoded(own)} if own.ndim else {"label": int(own)} for own in y]
        source = data.shard(
            "a.tfrecord", [{"image": one.tobytes(), **own} for one, own in zip(x, answers, strict=True)]
        )
    expected = {"cause": "record", "records": [f"a.{container}#{victim}"], "position": position}
    return f"{scenes.RECIPES[task]} {source} data.range=[0,255] {_arithmetic(rng)}", expected


def _stage(rng: random.Random, victim: int) -> Case:
    task = rng.choice([*scenes.RECIPES, "detection"])
    fault = rng.choice(list(rng.choice([planted.PIXEL_FAULTS, planted.LABEL_FAULTS[task]])))
    place = f"{rng.choice(['before', 'after'])}:{rng.choice(['flip', 'zoom', 'brightness', 'contrast', 'hue'])}"
    stage = f"augment=standard +augment.mine={{_target_:{_PLANTED}.Stage,fault:'{fault}',{place}}}"
    expected = {"cause": "stage", "stage": "mine", "records": [f"scene-{victim}"]}
    expected |= {"exception": "LookupError"} if fault == "exception" else {}
    return f"{scenes.overrides(task, victim=victim)} {_arithmetic(rng).rpartition(' ')[0]} {stage}", expected


def _layer(rng: random.Random, victim: int) -> Case:
    task, fault = rng.choice(list(scenes.RECIPES)), rng.choice(list(planted.LAYER_FAULTS))
    model = f"model._target_={_PLANTED}.Faulty{_MODELS.get(task, 'Classifier')} +model.fault={fault}"
    model += f" +model.place={rng.random():.3f} +model.decoy={rng.random() < 0.5}"
    arithmetic = _arithmetic(rng, 2 if fault == "layer_after_norm" else 1, fault not in UNCOMPILED)
    return f"{scenes.overrides(task, victim=victim)} {model} {arithmetic}", verdict_on(fault, [f"scene-{victim}"])


UNCOMPILED = ("layer_assertion", "unknown_flaky")  # XLA drops the one, and refuses the other


def verdict_on(fault: str, records: list[str]) -> dict[str, object]:
    cause = fault.split("_")[0]
    if cause == "unknown":
        return {"cause": cause, "records": []}
    return {"cause": cause, "records": records} | ({"op": "Acos"} if fault == "layer_op" else {"layer": "planted"})


def _loss(rng: random.Random, victim: int) -> Case:
    task = rng.choice(["classification", "multilabel", "segmentation"])
    loss = rng.choice(["loss_log", "loss_assertion", "gradient_of_loss"])
    settings = f"task.loss={_PLANTED}.{loss} {_arithmetic(rng, may_compile=loss != 'loss_assertion')}"
    expected = {"cause": loss.split("_")[0], "records": [f"scene-{victim}"]}
    return f"{scenes.overrides(task, victim=victim)} {settings}", expected


def _divergence(rng: random.Random, _: int) -> Case:
    expected: dict[str, object] = {"cause": "divergence", "records": []}
    if rng.random() < 0.5:
        settings = f"optimizer={rng.choice(['adamw', 'sgd', 'rmsprop'])} train.steps=200 {_arithmetic(rng, 2)}"
        rate = 10 ** rng.uniform(1.7, 8)
        return (
            f"{scenes.overrides(rng.choice(list(scenes.RECIPES)))} {settings} optimizer.learning_rate={rate:.3g}",
            expected,
        )
    model = f"model=custom model.fn={_PLANTED}.bias_only model.input_range=[-1,1] task.loss={_PLANTED}.squared"
    plain = "optimizer=sgd optimizer.momentum=0 optimizer.clip_norm=null optimizer.schedule=constant train.steps=900"
    settings = f"{model} {plain} optimizer.learning_rate={rng.uniform(1.02, 1.3):.3f} {_arithmetic(rng)}"
    return f"{scenes.overrides('classification').replace('model.width=0.25', '')} {settings}", expected
