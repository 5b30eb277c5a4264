"""Turns any failure of a command into one line for the user."""

import errno
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slidegate.errors import InputError, NotPassedError, SlidegateError, remedy_for

_FULL_BYTES = 2**20


@contextmanager
def explained(log: Path, *, is_kept: bool = True) -> Iterator[None]:
    """Raise only our own errors. The traceback of any other goes to the log, if that is kept."""
    try:
        yield
    except (InputError, NotPassedError):
        raise
    except Exception as error:
        # A full disk shows as many errors, and a child cannot even leave its reason on one.
        is_full = shutil.disk_usage(log.parent).free < _FULL_BYTES
        cause = OSError(errno.ENOSPC, "", str(log.parent)) if is_full else error
        if remedy := remedy_for(cause):
            raise SlidegateError(remedy) from error
        if isinstance(error, SlidegateError):
            raise
        traceback.print_exc()
        where = f" See {log}." if is_kept else ""
        raise SlidegateError(f"{type(error).__name__}: {error}.{where}") from error
