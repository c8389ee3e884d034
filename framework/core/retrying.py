"""Trying again after an error that may pass, as those of network disks and object stores do."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSES = (0.1, 0.4, 1.5)  # seconds, before each further attempt
_LASTING = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENAMETOOLONG)


def may_pass(error: Exception) -> bool:
    """Of a file that has never been read. Once it has been, even its absence may pass."""
    lasting = isinstance(error, FileNotFoundError | PermissionError)
    return isinstance(error, OSError) and not lasting and error.errno not in _LASTING


def retried(work: Callable[[], T], is_passing: Callable[[Exception], bool] = may_pass) -> T:
    for pause in PAUSES:
        try:
            return work()
        except Exception as error:
            if not is_passing(error):
                raise
        time.sleep(pause)
    return work()


class Retrier:
    """For many reads of one disk. While failures keep lasting it stops waiting, or a dead disk would take days."""

    def __init__(self) -> None:
        self._lasted = 0

    def __call__(self, work: Callable[[], T], is_passing: Callable[[Exception], bool] = may_pass) -> T:
        try:
            result = retried(work, is_passing) if self._lasted < 3 else work()
        except Exception as error:
            self._lasted += is_passing(error)
            raise
        self._lasted = 0
        return result
