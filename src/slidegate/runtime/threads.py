"""Work done a little ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int
) -> Iterator[R]:
    """Like `Executor.map`, but with at most `ahead` results waiting, so memory stays bounded."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T], *, ahead: int) -> Iterator[T]:
    """Advance an iterator in another thread. It must not yield None."""
    for item in map_ahead(lambda _: next(items, None), iter(int, 1), threads=1, ahead=ahead):
        if item is None:
            return
        yield item
