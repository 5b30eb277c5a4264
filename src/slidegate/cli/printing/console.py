"""Lines and tables on the terminal. Markup is off, so that users' text stays text."""

import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

CASES = 3
COLOURS = {"pass": "green", "fail": "red", "error": "red"}


@singledispatch
def show(result: object) -> None:
    """Each module beside this one registers the results of its commands."""
    raise NotImplementedError(type(result))


@dataclass(frozen=True)
class Invocation:
    """How the user named the study, so that a command that we print means the same one."""

    folder: Path
    overrides: Sequence[str]
    cluster: Path | None
    restored: bool

    def command(self, name: str, *words: str) -> str:
        cluster = ["--cluster", typed(self.cluster)] if self.cluster else []
        sets = [f"--set {shlex.quote(override)}" for override in self.overrides]
        return " ".join([program(), name, typed(self.folder), *cluster, *words, *sets])


@singledispatch
def advise(result: object, invocation: Invocation) -> None:
    """Print the commands that may come next. Most results have none."""


def size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 10**9 else f"{count / 1e6:,.1f} MB"


def reasons(causes: Mapping[str, str]) -> None:
    some([f"{name}: {reason}" for name, reason in causes.items()], CASES)


def losses(large: Mapping[str, object]) -> None:
    if large:
        say("These slides lose much of their tissue. Look at their pictures:", "yellow")
        some([f"{slide} loses {loss}." for slide, loss in large.items()], CASES)


def some(lines: Sequence[str], most: int) -> None:
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  and {len(lines) - most:,} more")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], whole: int = 0) -> None:
    """The first `whole` columns are never wrapped."""
    grid = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)
    for number, column in enumerate(grid.columns):
        column.overflow, column.no_wrap = "fold", number < whole
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else _plain(str(cell)) for cell in row))
    console = _console()
    console.width = console.width if console.is_terminal else 200
    console.print(grid)


def say(text: str | Text, style: str | None = None) -> None:
    _console().print(text if isinstance(text, Text) else _plain(text), style=style, soft_wrap=True)


def outcome(word: str) -> Text:
    return Text(word.replace("_", " "), f"bold {COLOURS.get(word, 'yellow')}")


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def typed(path: Path) -> str:
    """The path as one would type it here."""
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def program() -> str:
    """`make demo` runs us from an environment that is not on the PATH."""
    script = Path(sys.argv[0]).absolute()
    return "slidegate" if shutil.which("slidegate") == str(script) else typed(script)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _plain(text: str) -> Text:
    return Text(text.replace("\x1b", "?"))
