"""Failures that users can act on. The CLI prints their message and no traceback."""

import errno
import os
from collections.abc import Iterable
from difflib import get_close_matches

INTERRUPTED = 130
"""The exit code after Ctrl-C."""

_MAKE_ROOM = "Make room, and run the command again."
_UNWRITABLE: dict[int, str] = {
    errno.ENOSPC: _MAKE_ROOM,
    errno.EDQUOT: _MAKE_ROOM,
    errno.EROFS: "Copy the study to a folder that you can write to.",
    errno.EACCES: "Check its permissions, and run the command again.",
}


class SlidegateError(Exception):
    """Something went wrong that is not the fault of the input."""

    exit_code = 1


class InputError(SlidegateError):
    """The study, a table or an argument is wrong. The message names the cause and the remedy."""

    exit_code = 2


class AuditError(InputError):
    """The labels have errors, which the audit lists."""


class NotPassedError(SlidegateError):
    """No model has a passing verdict that still holds."""

    exit_code = 3


class NotCachedError(SlidegateError):
    """A table or an encoder would have to be downloaded, and a preview does not do that."""


def remedy_for(error: BaseException) -> str:
    """What to tell the user of a disk that cannot be written; "" for any other error."""
    if not isinstance(error, OSError) or error.errno is None or error.errno not in _UNWRITABLE:
        return ""
    place = f": {error.filename}" if error.filename else ""
    remedy = _UNWRITABLE[error.errno]
    return f"{os.strerror(error.errno)}{place}. {remedy} Finished work is kept."


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word or, if none is near, all of them."""
    choices = {choice.casefold(): choice for choice in known}
    if nearest := get_close_matches(word.casefold(), choices, n=1):
        return f"Did you mean '{choices[nearest[0]]}'?"
    return f"Choose from: {listing(choices.values(), limit=20)}."


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first few items and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
