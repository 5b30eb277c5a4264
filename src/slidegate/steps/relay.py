"""Carries a failure from a step's process to the command that started it."""

import json
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from slidegate.errors import AuditError, InputError, NotPassedError, SlidegateError, remedy_for
from slidegate.files import write_text
from slidegate.interrupts import end_with_the_command, exit_quickly, interrupt_on_sigterm
from slidegate.study.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")

_KINDS = (AuditError, InputError, NotPassedError, SlidegateError)


def call(
    step: Callable[Concatenate[Workspace, P], R], study: str, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Run a step in a child process, and leave the reason if it fails."""
    interrupt_on_sigterm()
    end_with_the_command()
    exit_quickly()
    workspace = Workspace.at(study)
    try:
        with explained(workspace):
            return step(workspace, *args, **kwargs)
    except SlidegateError as error:
        kind = next(number for number, kind in enumerate(_KINDS) if isinstance(error, kind))
        write_text(workspace.state / "failure.json", json.dumps([kind, str(error)]))
        raise


@contextmanager
def explained(workspace: Workspace) -> Iterator[None]:
    """Turn any failure into one line for the user. The traceback of a surprise goes to the log."""
    try:
        yield
    except SlidegateError:
        raise
    except Exception as error:
        with suppress(OSError):
            traceback.print_exc()
        if remedy := remedy_for(error):
            raise SlidegateError(remedy) from error
        raise SlidegateError(f"{type(error).__name__}: {error}. See {workspace.log}.") from error


@contextmanager
def receiving(workspace: Workspace) -> Iterator[None]:
    """Raise the child's own failure in place of the news that a child failed."""
    failure = workspace.state / "failure.json"
    failure.unlink(missing_ok=True)
    try:
        yield
    except SlidegateError as error:
        if not failure.exists():
            raise
        kind, message = json.loads(failure.read_bytes())
        raise _KINDS[kind](message) from error
