"""`interlock doctor`: whether this machine can train, and whether our promises hold on it."""

import contextlib
import getpass
import platform
import re
import shutil
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from framework.core.console import say, silenced
from framework.core.errors import MismatchError, first_line, join_truncated
from framework.core.lazy import Tensor, tf
from framework.core.secrets import redacted
from framework.engine.devices.devices import Devices, memory_advice, why_no_gpu
from framework.io.cache import cache_root
from framework.io.outputs import claim
from framework.io.storage import write_json
from framework.plan.plan import Plan
from framework.runs import provenance
from framework.workflows.promises import Promises
from framework.workflows.speed import FAILS, benchmark_ratios, tuning

Row = tuple[str, str]
_BFLOAT16_FLAGS = ("amx_bf16", "avx512_bf16", "bf16")  # the last is Arm's


def doctor(
    plan_of: Callable[..., Plan], overrides: Sequence[str], full: bool, report: Path, benchmarks: Path
) -> list[Row]:
    """Overrides that name a recipe or data say what to time. The other checks then take only their `runtime`.

    With `full`, one failure stops no other check, and all findings go into `report`.
    """
    keys = [override.lstrip("+~").partition("=")[0] for override in overrides]
    is_a_job = any(key in ("recipe", "data", "data.root") for key in keys)
    common = [text for key, text in zip(keys, overrides, strict=True) if key.startswith("runtime.") or not is_a_job]

    def plan_for(recipe: str, *extra: str) -> Plan:
        return plan_of(f"recipe={recipe}", *extra, *common)

    plan = plan_for("classifier")
    cache = next(folder for folder in (cache_root(), *cache_root().parents) if folder.exists())
    local = [("cache", f"{cache_root()}, {shutil.disk_usage(cache).free / 1e9:.1f} GB free")]
    if not full:
        return [*machine(plan), *convolutions(plan), *local]

    claim([report])
    on_gpu = Devices.start(plan.runtime).on_gpu
    sizes = ("train.batch_size=32", "input.size=[320,320]") if on_gpu else ("input.size=[128,128]",)
    recipe = () if "recipe" in keys else ("recipe=ssd_mobilenet",)
    job = plan_of(*recipe, *(() if is_a_job else sizes), *overrides)
    checked = [*_or_failure("convolution", convolutions(plan)), *self_checks(plan_for, on_gpu)]
    settings = ", ".join(f"{name}={value}" for name, value in vars(plan.runtime).items())
    sections = {
        "machine": [*machine(plan), ("runtime", settings)],
        "promises": checked,
        "own job" if is_a_job else "default detector": list(_or_failure("step", tuning(job, on_gpu))),
        "ratios": list(_or_failure("benchmark", benchmark_ratios(benchmarks, on_gpu))),
    }
    private = [override.partition("=")[2] for override in overrides if not override.startswith("runtime.")]
    document = {name: {what: sendable(found, private) for what, found in rows} for name, rows in sections.items()}
    write_json(report, document)
    if broken := [f"{what}: {found}" for what, found in checked if found.startswith(FAILS)]:
        raise MismatchError(
            f"on this machine, these do not hold:\n  {join_truncated(broken)}",
            "Try again with runtime.xla=false runtime.deterministic=true",
            f"All findings are in {report}, which you can send us.",
        )
    return [*(row for rows in sections.values() for row in rows), *local, ("to send us", str(report))]


def sendable(found: str, private: Sequence[str]) -> str:
    """Only a failure's text is not our own. It loses secrets, paths, addresses, names, and the user's overrides."""
    if not found.startswith(FAILS):
        return found
    names = [*private, str(Path.cwd()), str(Path.home()), str(cache_root()), platform.node()]
    with contextlib.suppress(KeyError, OSError):  # in a container, the user may have no name
        names.append(getpass.getuser())
    found = redacted(found)
    for name in sorted(filter(None, names), key=len, reverse=True):
        found = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "/", found)
    return re.sub(r"\S*[/\\]\S*", "<private>", found)


def _or_failure(what: str, rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except Exception as error:  # on hardware that we have never seen, anything may be raised, and is a finding
        yield what, f"{FAILS}{type(error).__name__}: {first_line(error)}"


def self_checks(plan_for: Callable[..., Plan], on_gpu: bool) -> Iterator[Row]:
    def checked(promise: str, check: Callable[[], bool]) -> Iterator[Row]:
        say(f"checking that {promise}")
        with silenced():
            held = check()
        yield promise, "holds" if held else f"{FAILS}it does not hold"

    with tempfile.TemporaryDirectory() as folder:
        for promise, check in Promises(plan_for, Path(folder)).checks(on_gpu).items():
            yield from _or_failure(promise, checked(promise, check))


def machine(plan: Plan) -> Iterator[Row]:
    yield from ((name, version or "not installed") for name, version in provenance.versions().items())
    hardware = provenance.hardware()
    yield "cpu", f"{hardware['cpu']}, {hardware['cores']} cores, {hardware['system']}"
    yield "bfloat16 units", _bfloat16_units()
    yield "memory", f"{psutil.virtual_memory().available / 1e9:.1f} GB free"
    gpus = Devices.start(plan.runtime).facts()["gpus"]
    yield "gpu", ", ".join(map(str, gpus)) or f"none. {why_no_gpu()}"
    if gpus:
        build = tf.sysconfig.get_build_info()
        yield "built for", f"CUDA {build.get('cuda_version')}, cuDNN {build.get('cudnn_version')}"


def _bfloat16_units() -> str:
    if not (flags := provenance.cpu_flags()):
        return "unknown"
    units = [flag for flag in _BFLOAT16_FLAGS if flag in flags]
    if not units:
        return "none"
    with tf.device("CPU:0"):
        plain, short = (
            _convolution_seconds(tf.ones([8, 32, 32, 64], dtype), tf.ones([3, 3, 64, 64], dtype))
            for dtype in (tf.float32, tf.bfloat16)
        )
    return f"{', '.join(units)}: in mixed_bfloat16, a convolution is {plain / short:.2f} times as fast"


def convolutions(plan: Plan) -> Iterator[Row]:
    rng = np.random.RandomState(0)
    image, kernel = rng.rand(4, 64, 64, 16).astype(np.float32), rng.rand(3, 3, 16, 16).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
    expected = np.einsum("nyxcij,ijcf->nyxf", windows, kernel, optimize=True)
    for device in Devices.start(plan.runtime).names:
        with memory_advice(), tf.device(device):
            result, seconds = tf.nn.conv2d(image, kernel, 1, "VALID").numpy(), _convolution_seconds(image, kernel)
        if not np.allclose(result, expected, rtol=1e-2):  # loose enough for a GPU's TensorFloat-32
            raise MismatchError(
                f"a convolution on {device} gives wrong numbers.", "Reinstall TensorFlow, and check the driver."
            )
        yield f"convolution on {device}", f"right, in {seconds * 1000:.1f} ms"


def _convolution_seconds(image: Tensor, kernel: Tensor) -> float:
    return min(timeit.repeat(lambda: tf.nn.conv2d(image, kernel, 1, "VALID").numpy(), number=1, repeat=5))
