"""The user's terminal while a command runs: progress on stderr, and all chatter in a log."""

import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from slidegate.runtime.logs import output_to
from slidegate.runtime.progress import EVENTS_VARIABLE

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def showing_progress(log: Path) -> Iterator[None]:
    with (
        os.fdopen(os.dup(2), "w") as screen,
        tempfile.NamedTemporaryFile("r", dir=log.parent, prefix=".events-") as events,
        output_to(log, " ".join(["slidegate", *sys.argv[1:2]])),
        _Display(Console(file=screen, markup=False, highlight=False)) as display,
    ):
        os.environ[EVENTS_VARIABLE] = events.name
        ended = threading.Event()

        def follow() -> None:
            unread, last = "", False
            while not last:
                last = ended.wait(0.1)
                *lines, unread = (unread + events.read()).split("\n")
                for line in lines:
                    display.show(**json.loads(line))

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
            del os.environ[EVENTS_VARIABLE]


class _Display(Progress):
    """Live bars on a terminal; elsewhere, a line now and then."""

    def __init__(self, console: Console) -> None:
        self._rows: dict[str, TaskID] = {}
        self._last_line = time.monotonic()
        super().__init__(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", style="dim", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def show(self, activity: str, done: float, total: float | None, note: str, **_: Any) -> None:
        if activity not in self._rows:
            self._rows[activity] = self.add_task(activity, total=total, note=note)
        row = self._rows[activity]
        self.update(row, completed=max(done, 0), total=total, note=note)
        line = f"{activity}: {note}" if note else activity
        if done < 0 or done == total:
            seconds = next(task.elapsed for task in self.tasks if task.id == row) or 0
            self.remove_task(self._rows.pop(activity))
            if done >= 0:
                self.console.print(
                    f"✓ {line}" + f" ({seconds:.0f} s)" * (seconds >= 1), soft_wrap=True
                )
                self._last_line = time.monotonic()
        elif (
            not self.console.is_terminal
            and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        ):
            self.console.print(f"  {line}", soft_wrap=True)
            self._last_line = time.monotonic()
