"""Progress from any of a run's processes, as lines in a file that the command shows."""

import json
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

_SECONDS_BETWEEN_EVENTS = 0.2

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """Reports how far each activity is. It can be sent to a worker in another process."""

    events: Path | None = None
    """The file that the command follows. Without one, nothing is reported."""

    def report(
        self, activity: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        if self.events:
            event = {"activity": activity, "done": done, "total": total, "note": note}
            with self.events.open("a", encoding="utf-8") as file:
                file.write(json.dumps(event) + "\n")

    def finish(self, activity: str, note: str = "") -> None:
        self.report(activity, 1, 1, note)

    def clear(self, activity: str) -> None:
        """Take an activity off the screen."""
        self.report(activity, done=-1)

    def track(self, activity: str, items: Collection[T]) -> Iterator[T]:
        """Yield the items, and report how many are behind us."""
        reported = 0.0
        for done, item in enumerate(items):
            if time.monotonic() - reported > _SECONDS_BETWEEN_EVENTS:
                self.report(activity, done, len(items), f"{done:,} of {len(items):,}")
                reported = time.monotonic()
            yield item
        if items:
            self.finish(activity, f"{len(items):,}")


SILENT = Progress()
