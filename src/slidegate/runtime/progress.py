"""Progress from any of a run's processes, as lines in a file that the command shows."""

import json
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeVar

EVENTS_VARIABLE = "SLIDEGATE_EVENTS"
_SECONDS_BETWEEN_EVENTS = 0.2

T = TypeVar("T")


def report(activity: str, done: float = 0, total: float | None = None, note: str = "") -> None:
    if path := os.environ.get(EVENTS_VARIABLE):
        event = {"activity": activity, "done": done, "total": total, "note": note}
        with Path(path).open("a", encoding="utf-8") as events:
            events.write(json.dumps(event) + "\n")


def finish(activity: str, note: str = "") -> None:
    report(activity, 1, 1, note)


def clear(activity: str) -> None:
    """Take an activity off the screen."""
    report(activity, done=-1)


def track(activity: str, items: Collection[T]) -> Iterator[T]:
    """Yield the items, and report how many are behind us."""
    reported = 0.0
    for done, item in enumerate(items):
        if time.monotonic() - reported > _SECONDS_BETWEEN_EVENTS:
            report(activity, done, len(items), f"{done:,} of {len(items):,}")
            reported = time.monotonic()
        yield item
    if items:
        finish(activity, f"{len(items):,}")
