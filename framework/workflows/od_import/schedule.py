"""The API's `train_config` as our `optimizer` and `train`."""

from typing import Any

from framework.workflows.od_import.node import Node

_ENDLESS = 200_000  # steps, where the config trains until it is stopped


def import_schedule(train: Node, ssd: Node, notes: list[str]) -> dict[str, dict[str, Any]]:
    steps = train.get("num_steps", 0)
    notes += [] if steps else [f"num_steps is not set, so it trains for {_ENDLESS:,} steps"]
    steps = steps or _ENDLESS
    kind, rule = train["optimizer"].choice()
    momentum = rule.get("momentum_optimizer_value", 0.9)
    decay = ssd["feature_extractor"]["conv_hyperparams"]["regularizer"]["l2_regularizer"].get("weight", 0.0)
    optimizer: dict[str, Any] = {"name": "sgd", "momentum": momentum, "weight_decay": decay}
    if kind == "rms_prop_optimizer":
        optimizer |= {"name": "rmsprop", "square_decay": rule.get("decay", 0.9), "epsilon": rule.get("epsilon", 1.0)}
    elif kind == "adam_optimizer":
        optimizer |= {"name": "adamw", "square_decay": 0.999, "epsilon": rule.get("epsilon", 1e-8)}
        notes.append("Adam with an L2 term becomes AdamW")
    averaged = train["optimizer"].get("use_moving_average", True)
    average = train["optimizer"].get("moving_average_decay", 0.9999)
    optimizer |= {
        "clip_norm": train.get("gradient_clipping_by_norm", 0.0) or None,
        "average": average if averaged else 0,
    }
    if checkpoint := train.get("fine_tune_checkpoint", ""):
        notes.append(
            f"it trains from scratch: {checkpoint} cannot be loaded. model.weights takes other pretrained weights"
        )
    return {
        "optimizer": optimizer | _rates(rule["learning_rate"], steps, notes),
        "train": {"steps": steps, "batch_size": train.get("batch_size", 32)},
    }


def _rates(node: Node, steps: int, notes: list[str]) -> dict[str, Any]:
    """Ours are shares of the run, so they stretch with `train.steps`."""
    kind, rates = node.choice()
    if kind == "cosine_decay_learning_rate":
        if rates.get("total_steps", steps) != steps:
            notes.append("the cosine ends with the run, not at its total_steps")
        notes += ["the warm-up starts from 0"] if rates.get("warmup_learning_rate", 0.0) else []
        warmup = round(min(rates.get("warmup_steps", 10_000) / steps, 1), 6)
        return {
            "schedule": "cosine",
            "learning_rate": rates.get("learning_rate_base", 0.002),
            "warmup": warmup,
            "final_rate": 0,
        }
    first = rates.get("initial_learning_rate", 0.002)
    if kind == "exponential_decay_learning_rate":
        notes += ["the rate decays smoothly, not in stairs"] if rates.get("staircase", True) else []
        final = min(abs(rates.get("decay_factor", 0.95)), 1) ** (
            steps / (abs(rates.get("decay_steps", 4_000_000)) or 1)
        )
        return {"schedule": "exponential", "learning_rate": first, "warmup": 0, "final_rate": float(f"{final:.6g}")}
    if kind == "manual_step_learning_rate":
        changes = [(change.get("step", 0), change.get("learning_rate", 0.002)) for change in rates.messages("schedule")]
        milestones = [[step / steps, rate / first] for step, rate in changes if step < steps and first]
        return {"schedule": "stepped", "learning_rate": first, "warmup": 0, "milestones": milestones}
    return {"schedule": "constant", "learning_rate": rates.get("learning_rate", 0.002), "warmup": 0}
