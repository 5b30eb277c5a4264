"""Shows the progress that a command's processes report, on a terminal or in a notebook."""

import json
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from slidegate.runtime.progress import Progress

EVENTS_PREFIX = ".events-"
_SECONDS_BETWEEN_LINES = 15


@contextmanager
def showing_progress(screen: IO[str], folder: Path) -> Iterator[Progress]:
    """Yield a reporter whose events pass through `folder`, which every worker must see."""
    with (
        tempfile.NamedTemporaryFile("r", dir=folder, prefix=EVENTS_PREFIX) as events,
        _Display(Console(file=screen, markup=False, highlight=False)) as display,
    ):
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
            yield Progress(Path(events.name))
        finally:
            ended.set()
            follower.join()


class _Display(rich.progress.Progress):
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
