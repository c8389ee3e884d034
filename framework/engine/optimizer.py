"""Update rules and rate schedules, as pure functions over flat vectors."""

import math
from typing import NamedTuple

from framework.core.lazy import Tensor, tf
from framework.plan.settings import OptimizerSettings


class Moments(NamedTuple):
    first: Tensor
    second: Tensor


def rate_at(settings: OptimizerSettings, step: int, total: int) -> float:
    warmup = settings.warmup * total
    if step < warmup:
        return settings.learning_rate * step / warmup
    done = (step - 1 - warmup) / max(total - warmup, 1) if step > warmup + 1 else 0.0
    shares = {
        "constant": 1.0,
        "cosine": settings.final_rate + (1 - settings.final_rate) * (1 + math.cos(math.pi * done)) / 2,
        "exponential": settings.final_rate**done,
        "stepped": max(((at, share) for at, share in settings.milestones if step > at * total), default=(0, 1.0))[1],
    }
    return float(settings.learning_rate * shares[settings.schedule])


def update(
    settings: OptimizerSettings,
    weights: Tensor,
    gradient: Tensor,
    moments: Moments,
    decayed: Tensor,
    rate: Tensor,
    count: Tensor,
) -> tuple[Tensor, Moments]:
    """`decayed` is 1 for the weights that decay, and `count` numbers this update from 1."""
    beta, rho, decay = settings.momentum, settings.square_decay, weights * decayed * settings.weight_decay
    if settings.name == "adamw":
        first = beta * moments.first + (1 - beta) * gradient
        second = rho * moments.second + (1 - rho) * tf.square(gradient)
        direction = first / (1 - beta**count) / (tf.sqrt(second / (1 - rho**count)) + settings.epsilon)
        return weights - rate * (direction + decay), Moments(first, second)
    gradient, second = gradient + decay, moments.second
    if settings.name == "rmsprop":
        second = rho * second + (1 - rho) * tf.square(gradient)
        gradient *= tf.math.rsqrt(second + settings.epsilon)
    first = beta * moments.first + rate * gradient
    return weights - first, Moments(first, second)
