"""Runs in which nothing is wrong, but which look unusual to a guard."""

import random

from benchmarks.drill import scenes

KINDS = ("empty", "single", "imbalanced", "pretrained", "fork", "precision", "long", "script")
LONG, SHORT = 2100, 80  # steps


def commands(kind: str, rng: random.Random) -> list[str]:
    tasks = {
        "empty": ["detection", "detection", "segmentation", "multilabel"],
        "imbalanced": ["classification", "multilabel", "detection", "numbers"],
    }
    task = rng.choice(tasks.get(kind, list(scenes.RECIPES)))
    odd = {"empty": {"empty": rng.uniform(0.8, 0.95)}, "imbalanced": {"light": rng.uniform(0.02, 0.06)}}.get(kind, {})
    train = f"train {scenes.overrides(task, count=160, seed=rng.randrange(1000), **odd)} seed={rng.randrange(1000)}"
    train += f" optimizer={rng.choice(['adamw', 'adamw', 'sgd', 'rmsprop'])} augment={rng.choice(['none', 'light'])}"
    train += f" train.batch_size={1 if kind == 'single' else rng.choice([2, 4, 8])}"
    train += f" train.steps={LONG if kind == 'long' else SHORT} validate=none"
    if kind == "precision":
        train += f" runtime.precision={rng.choice(['mixed_float16', 'mixed_bfloat16'])}"
    later = {
        "pretrained": [f"{train} model.weights=run hydra.run.dir=second"],
        "fork": [f"resume run --trust train.steps={2 * SHORT} train.batch_size={rng.choice([1, 6])}"],
    }
    return [f"{train} hydra.run.dir=run", *later.get(kind, [])]
