"""How every sweep ends, whether it was started or resumed."""

import signal
from collections.abc import Callable

from framework.cli import wording
from framework.core.errors import DataError, NumericError, StoppedError
from framework.reports.comparison_page import write_comparison
from framework.runs.sweep import Sweep
from framework.workflows.sweeps.comparison import compare


def conclude(sweep: Sweep, run_jobs: Callable[[], None]) -> str:
    """A sweep is done if any job finished: finding that a setting diverges is a result."""
    again = f"Continue with: {sweep.resume_command}"
    try:
        run_jobs()
    except KeyboardInterrupt:
        raise StoppedError(signal.SIGINT, "the sweep was stopped.", again) from None
    comparison = compare([sweep.folder])
    write_comparison(sweep.folder, comparison)
    text, statuses = wording.comparison(comparison, sweep.folder), set(map(sweep.status_of, sweep.jobs))
    if "finished" not in statuses:
        raise (NumericError if "halted" in statuses else DataError)(f"no job finished.\n{text}")
    return text if statuses <= {"finished", "halted", "pruned"} else f"{text}\n{again}"
