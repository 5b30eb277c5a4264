"""Waits for a server that is away for a while."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    Retrying,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_delay,
    wait_fixed,
)

T = TypeVar("T")


def keep_trying(
    call: Callable[[], T],
    outage: tuple[type[Exception], ...] | Callable[[BaseException], bool],
    *,
    seconds: float,
    pause: float,
) -> T:
    """Repeat `call` every `pause` seconds while it fails; after `seconds`, raise its last error.

    `outage` says which errors mean that the server is away: a tuple of their types, or a function
    that tests an error. Any other error is raised at once.
    """
    retry = (
        retry_if_exception_type(outage) if isinstance(outage, tuple) else retry_if_exception(outage)
    )
    retrying = Retrying(
        retry=retry, stop=stop_after_delay(seconds), wait=wait_fixed(pause), reraise=True
    )
    return retrying(call)
