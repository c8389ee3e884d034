"""Trying again after an error that may pass, as those of network disks and object stores do."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from framework.core.console import warn
from framework.core.errors import RecordError, first_line

T = TypeVar("T")

PAUSES = (0.1, 0.4, 1.5)  # seconds, before each further attempt
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENAMETOOLONG)


def may_pass(error: BaseException | None) -> bool:
    """Whether the system failed to read a file that is there. A decoder's OSError has no number."""
    if isinstance(error, RecordError):
        return may_pass(error.__context__)
    return isinstance(error, ConnectionError | TimeoutError) or (
        isinstance(error, OSError) and error.errno not in (None, *_LASTING)
    )


def retried(work: Callable[[], T], is_passing: Callable[[Exception], bool]) -> T:
    failure = ""
    for pause in (*PAUSES, None):
        try:
            result = work()
            break
        except Exception as error:
            if pause is None or not is_passing(error):
                raise
            failure = first_line(error)
        time.sleep(pause)
    if failure:
        warn(f"a read failed, and worked when it was tried again: {failure}")
    return result


class Retrier:
    """For many reads of one disk. While failures keep lasting it stops waiting, or a dead disk would take days."""

    def __init__(self) -> None:
        self._lasted = 0

    def __call__(self, work: Callable[[], T], is_passing: Callable[[Exception], bool]) -> T:
        try:
            result = retried(work, is_passing) if self._lasted < 3 else work()
        except Exception as error:
            self._lasted += is_passing(error)
            raise
        self._lasted = 0
        return result
