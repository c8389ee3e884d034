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
sys.path.insert(0, str(REPOSITORY))

from benchmarks import inputs  # noqa: E402
from benchmarks.keys import GROUPS, Key  # noqa: E402
from benchmarks.side import Measurement  # noqa: E402

HEADER = "| Key | Work | Baseline | Ratio | Quartiles | Ours, and the baseline | Memory, MB |\n" + "|---" * 7 + "|"
Results = dict[str, list[Measurement]]


def start(name: str, folder: Path) -> subprocess.Popen:
    function, _, onednn = name.partition("+")
    environment = {key: value for key, value in os.environ.items() if key != "TF_ENABLE_ONEDNN_OPTS"}
    environment["INTERLOCK_CACHE"] = str(folder / ("filled" if "fill" in name else "cache"))
    environment["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # the sides share one GPU
    environment |= {"TF_ENABLE_ONEDNN_OPTS": "1"} if onednn else {}
    command = [sys.executable, "-m", "benchmarks.side", function, str(folder)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=REPOSITORY, env=environment, text=True, stdin=pipe, stdout=pipe)


def ask(side: subprocess.Popen) -> None:
    print(file=side.stdin, flush=True)


def answer(side: subprocess.Popen) -> Measurement:
    if not (line := side.stdout.readline()):
        sys.exit(f"{side.args[3]} failed")
    return Measurement(*json.loads(line))


def measure(names: list[str], rounds: int, folder: Path) -> Results:
    """A first round, which traces and fills caches, does not count. So the sides start two at a time."""
    with contextlib.ExitStack() as stack:
        sides, starting = {}, []
        for name in names:
            while len(starting) > (0 if name.startswith("pytorch") else 1):  # it builds what our side describes
                answer(starting.pop(0))
            sides[name] = stack.enter_context(start(name, folder))
            stack.callback(sides[name].stdin.close)
            ask(sides[name])
            starting.append(sides[name])
        for side in starting:
            answer(side)
        results: Results = {name: [] for name in names}
        for _ in range(rounds):
            for name, side in sides.items():
                ask(side)
                results[name].append(answer(side))
    return results


def compare(key: Key, results: Results) -> tuple[dict[str, float], str]:
    """The key's figures, and its row of the table."""
    rates = {side: [one.rate(key.per_cpu_second) for one in results[side]] for side in key.sides}
    usual = {side: statistics.median(own) for side, own in rates.items()}
    shown = [key.ours, *sorted(key.theirs, key=usual.get)[-1:]]
    ratios = [a / b for a, b in zip(*map(rates.get, shown), strict=True)] if key.theirs else rates[key.ours]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    figures, last = {key.name: round(median, 3)}, [results[side][-1] for side in shown]
    both = f"{' and '.join(f'{usual[side]:,.0f}' for side in shown)} {key.unit}" if key.theirs else ""
    if last[0].sent:
        figures[f"{key.name}_megabytes"] = round(last[0].sent / 1e6, 1)
        both += f"; {' and '.join(f'{one.sent / 1e6:.1f}' for one in last)} MB a batch"
    memory = " and ".join(f"{one.memory / 1e6:,.0f}" for one in last)
    cells = f"`{key.name}`", key.work, key.baseline, f"{median:.2f}", f"{low:.2f} to {high:.2f}", both, memory
    return figures, f"| {' | '.join(cells)} |"


def main() -> None:
    known = [key.name for _, keys in GROUPS for key in keys]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The keys: {', '.join(known)}")
    parser.add_argument("keys", nargs="*", help="only these")
    parser.add_argument("--json", action="store_true", help="print the ratios as one object, and not the table")
    options = parser.parse_args()
    if unknown := [name for name in options.keys if name not in known]:
        parser.error(f"{unknown[0]} is not a key. Choose from {', '.join(known)}")
    has_pytorch = all(map(importlib.util.find_spec, ("torch", "albumentations")))
    chosen = [name for name in options.keys or known if has_pytorch or "pytorch" not in name]
    if len(chosen) < len(options.keys or known):
        print("The PyTorch rows are left out: they need the `bench` extra.", file=sys.stderr)

    figures, table = {}, sys.stderr if options.json else sys.stdout
    print(HEADER, file=table, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        inputs.write_for(chosen, Path(folder))
        for rounds, group in GROUPS:
            keys = [key for key in group if key.name in chosen]
            results = measure(list(dict.fromkeys(side for key in keys for side in key.sides)), rounds, Path(folder))
            for own, row in (compare(key, results) for key in keys):
                figures |= own
                print(row, file=table, flush=True)
    if options.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
