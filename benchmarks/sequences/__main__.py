"""python -m benchmarks.sequences [--first SEED] [--cases N]: the long set. It exits 1 if any rule is broken."""

import argparse
import contextlib
import os
import sys
import tempfile
import traceback

from benchmarks.sequences.cases import Case
from benchmarks.sequences.sequence import BrokenRuleError, Trial


def fault_in(case: Case) -> str | None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        os.environ["INTERLOCK_CACHE"] = cache
        try:
            Trial(case).run()
        except BrokenRuleError as error:
            return str(error)
        except Exception:
            return traceback.format_exc(-4)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=60)
    options = parser.parse_args()
    broken = 0
    for case in map(Case.of, range(options.first, options.first + options.cases)):
        fault = fault_in(case)
        broken += bool(fault)
        print(f"BROKEN {case}\n  {fault}" if fault else f"ok {case.seed}", flush=True)
    print(f"{options.cases - broken} of {options.cases} cases keep every rule")
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
