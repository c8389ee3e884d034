"""Which runtime settings are fastest on this machine, and how many cores it takes to feed its device."""

import dataclasses
import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from framework.core.console import count, say, silenced
from framework.core.errors import first_line
from framework.core.lazy import environment
from framework.core.parallel import cpu_count
from framework.core.schema import decided
from framework.engine.devices.devices import Devices, memory_advice
from framework.engine.train.feed import Feed, open_reader, training_pipeline
from framework.engine.train.step import TrainStep
from framework.plan.environment import variables_for
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan

Settings = dict[str, Any]  # of `runtime`
_PLAIN: Settings = {"precision": "float32", "xla": False, "deterministic": True}
_SECONDS, _WORTH_A_CHANGE = 2.0, 1.05
_BENCHMARKED = ("host_feed", "small_step", "train_step", "end_to_end", "loop_over_step")
FAILS = "fails: "


class Speed(NamedTuple):
    step: float  # images a second through the step alone
    host: float  # images that the pipeline makes in a CPU second


def tuning(plan: Plan, on_gpu: bool, measure: Callable[[Plan], Speed] | None = None) -> Iterator[tuple[str, str]]:
    """Each change is tried on top of the best settings so far."""
    precisions = ["mixed_bfloat16", "mixed_float16"] if on_gpu else ["mixed_bfloat16"]
    changes: list[Settings] = [{"precision": precision} for precision in precisions]
    changes += [{"xla": True}, {"deterministic": False, "xla": False}]
    changes.append({"deterministic": False, "xla": True} if on_gpu else {"onednn": False})

    def speed_of(settings: Settings) -> Speed:
        say(f"timing {_overrides(settings)}")
        changed = dataclasses.replace(plan, runtime=dataclasses.replace(plan.runtime, **settings))
        return (measure or _in_a_fresh_process)(changed)

    best = exact = _PLAIN
    plain = fastest = speed_of(best)
    yield _label(best), f"{plain.step:,.0f} images/s"
    for change in changes:
        try:
            speed = speed_of(settings := best | change)
        except Exception as error:  # such as an op that XLA or the precision lacks, which is an answer too
            yield _label(best | change), f"{FAILS}{first_line(error)}"
            continue
        yield _label(settings), f"{speed.step:,.0f} images/s, {speed.step / plain.step:.2f} times the first"
        if speed.step > _WORTH_A_CHANGE * fastest.step:
            best, fastest = settings, speed
            exact = best if best["deterministic"] else exact
    needed = count(math.ceil(fastest.step / plain.host), "core")
    yield "cores to feed it", f"{needed} of {cpu_count()}, at {plain.host:,.0f} images per CPU second"
    yield "fastest overrides", _overrides(best)
    if exact != best:
        yield "fastest that reproduces", _overrides(exact)


def benchmark_ratios(folder: Path, on_gpu: bool) -> Iterator[tuple[str, str]]:
    """Those rows of the benchmark in `folder` that depend on the device. It runs under default settings."""
    say("timing against plain tf.data and Keras")
    environment = os.environ | ({} if on_gpu else {"CUDA_VISIBLE_DEVICES": "-1"})
    command = [sys.executable, str(folder / "run.py"), *_BENCHMARKED]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    for line in done.stdout.splitlines():
        if line.startswith("| `"):
            key, _, baseline, ratio, quartiles, rates, _ = (cell.strip(" `") for cell in line.strip("|").split("|"))
            yield key, f"{ratio} ({quartiles}), at {rates}. Baseline: {baseline}"
    if done.returncode:
        raise RuntimeError(" ".join(done.stderr.splitlines()[-3:]))


def _label(settings: Settings) -> str:
    switches = [name for key, name in (("xla", "XLA"), ("deterministic", "deterministic")) if settings[key]]
    if settings.get("onednn") is False:
        switches.append("without oneDNN")
    return ", ".join([f"step in {settings['precision']}", *switches])


def _overrides(settings: Settings) -> str:
    return " ".join(f"runtime.{name}={str(value).lower()}" for name, value in settings.items())


def _in_a_fresh_process(plan: Plan) -> Speed:
    """A process keeps the first cuDNN algorithms that it picks, whatever is set later."""
    spawning = multiprocessing.get_context("spawn")
    with environment(variables_for(plan.config())), ProcessPoolExecutor(1, spawning) as pool:
        return pool.submit(measured, plan).result()


def measured(plan: Plan) -> Speed:
    with silenced(), memory_advice():
        devices = Devices.start(plan.runtime)
        resolved = ResolvedPlan.of(plan, replicas=lambda: devices.replicas)
        resolved.findings.refuse_errors("")
        plan, reader = resolved.plan, open_reader(resolved, training=True)
        train_step = TrainStep(plan, devices)
        feed = Feed(training_pipeline(resolved, reader), plan.task.targets, devices, plan.task.batch_targets)
        batch = next(feed.batches(1, ()))

        def step() -> None:
            if error := train_step.step(batch, 0.0).error:
                raise RuntimeError(first_line(error))

        steps, batches = _rate(step, time.perf_counter), iter(feed.on_the_host(1, ()))
        size = decided(plan.train.batch_size)
        return Speed(steps * size, _rate(lambda: next(batches), time.process_time) * size)


def _rate(work: Callable[[], object], clock: Callable[[], float]) -> float:
    work(), work()  # these trace, compile and autotune
    began, done = clock(), 0
    while (seconds := clock() - began) < _SECONDS:
        work()
        done += 1
    return done / seconds
