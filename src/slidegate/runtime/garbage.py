"""Tunes Python's garbage collector, in processes that are our own."""

import atexit
import gc
from functools import cache


@cache
def collect_garbage_seldom() -> None:
    """Python would search the libraries' objects in vain, while they load and again at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
