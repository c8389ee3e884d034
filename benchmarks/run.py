"""Our rate over a baseline's, for each kind of work. The sides take turns, so the machine's drift meets both."""

import argparse
import contextlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]

# Sides that take turns, how many rounds, and for each key our side and its baseline.
GROUPS = [
    (
        7,
        {
            "pipeline_uncached": ("ours.pipeline_uncached", "plain.pipeline"),
            "pipeline_cached": ("ours.pipeline_cached", "plain.pipeline"),
            "pipeline_cached_over_dataset_cache": ("ours.pipeline_cached", "plain.pipeline_in_memory"),
            "cache_fill": ("ours.cache_fill", "plain.pipeline"),
            "pipeline_uncached_over_pytorch": ("ours.pipeline_uncached", "pytorch.pipeline"),
            "pipeline_cached_over_pytorch": ("ours.pipeline_cached", "pytorch.pipeline"),
        },
    ),
    (
        7,
        {
            "train_step": ("ours.train_step", "plain.train_step"),
            "train_step_over_pytorch": ("ours.train_step", "pytorch.train_step"),
        },
    ),
    (5, {"end_to_end": ("ours.end_to_end", "plain.end_to_end")}),
    (41, {"guarded": ("ours.end_to_end", "ours.unguarded")}),
    (5, {"guarded_fit": ("fit.guarded", "fit.plain")}),
    (5, {"hdf5_gzip": ("ours.hdf5_gzip", "plain.hdf5_gzip")}),
]


def one_round(side: subprocess.Popen) -> tuple[float, float]:
    print(file=side.stdin, flush=True)
    if not (answer := side.stdout.readline()):
        sys.exit(f"{side.args[3]} failed")
    rate, memory = map(float, answer.split())
    return rate, memory


def measure(names: list[str], rounds: int, folder: Path) -> dict[str, list[tuple[float, float]]]:
    with contextlib.ExitStack() as stack:
        sides = {}
        for name in names:
            command = [sys.executable, "-m", "benchmarks.side", name, str(folder)]
            environment = os.environ | {"INTERLOCK_CACHE": str(folder / ("filled" if "fill" in name else "cache"))}
            options = {
                "cwd": REPOSITORY,
                "env": environment,
                "text": True,
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
            }
            sides[name] = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(sides[name].stdin.close)
            one_round(sides[name])  # traces, and fills caches
        turns = [{name: one_round(side) for name, side in sides.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="only these")
    parser.add_argument("--json", action="store_true", help="print the ratios as one object")
    options = parser.parse_args()
    sys.path.insert(0, str(REPOSITORY))
    from benchmarks import inputs

    has_pytorch, ratios = all(map(importlib.util.find_spec, ("torch", "albumentations"))), {}
    with tempfile.TemporaryDirectory() as name:
        inputs.write_frames(Path(name, "frames"))
        inputs.write_rows(Path(name))
        for rounds, pairs in GROUPS:
            pairs = {
                key: pair
                for key, pair in pairs.items()
                if key in (options.keys or pairs) and (has_pytorch or "pytorch" not in key)
            }
            results = measure(list(dict.fromkeys(side for pair in pairs.values() for side in pair)), rounds, Path(name))
            for key, pair in pairs.items():
                ours, theirs = ([rate for rate, _ in results[side]] for side in pair)
                low, median, high = statistics.quantiles(
                    [a / b for a, b in zip(ours, theirs, strict=True)], method="inclusive"
                )
                ratios[key] = round(median, 3)
                rates = f"{statistics.median(ours):.0f} against {statistics.median(theirs):.0f} images/s"
                memory = " against ".join(f"{results[side][-1][1] / 1e6:.0f}" for side in pair)
                line = f"{key:35}{median:6.2f}  quartiles {low:.2f} to {high:.2f}; {rates}; {memory} MB"
                print(line, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
