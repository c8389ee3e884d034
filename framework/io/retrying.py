"""Retrying transient errors, such as those of network disks and object stores."""

import errno
from collections.abc import Callable
from typing import TypeVar

from framework.core.console import warn
from framework.core.errors import RecordError, first_line

T = TypeVar("T")

RETRIES = 4  # at once, and then after 0.1, 0.4 and 1.6 seconds
PERMANENT_ERRNOS = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
    errno.ENAMETOOLONG,
)


def is_transient(error: BaseException | None) -> bool:
    """Whether the system failed to read a file that is there. A decoder's OSError has no number."""
    if isinstance(error, RecordError):
        return is_transient(error.__context__)
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    return isinstance(error, OSError) and error.errno not in (None, *PERMANENT_ERRNOS)


def retried(work: Callable[[], T], should_retry: Callable[[Exception], bool]) -> T:
    try:
        return work()  # outside tenacity, which costs more than a small read
    except Exception as error:
        if not should_retry(error):
            raise
        failure = first_line(error)
    import tenacity

    result = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, Exception) and should_retry(error)),
        stop=tenacity.stop_after_attempt(RETRIES),
        wait=tenacity.wait_exponential(0.1, exp_base=4),
        reraise=True,
    )(work)
    warn(f"a read failed, and worked when it was tried again: {failure}")
    return result


class Retrier:
    """For many reads of one disk. After three failures in a row it stops retrying, or a dead disk would take days."""

    def __init__(self) -> None:
        self._failures = 0

    def __call__(self, work: Callable[[], T], should_retry: Callable[[Exception], bool]) -> T:
        try:
            result = retried(work, should_retry) if self._failures < 3 else work()
        except Exception as error:
            self._failures += should_retry(error)
            raise
        self._failures = 0
        return result
