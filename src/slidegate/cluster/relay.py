"""Carries a failure from a step's process to the command that started it."""

import errno
import json
import shutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from slidegate.errors import AuditError, InputError, NotPassedError, SlidegateError, remedy_for
from slidegate.runtime.files import write_text
from slidegate.runtime.interrupts import end_with_the_command, exit_quickly, interrupt_on_sigterm
from slidegate.study.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")

_FULL_BYTES = 2**20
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
    except (InputError, NotPassedError):
        raise
    except Exception as error:
        # A full disk shows as many errors, and a child cannot even leave its reason on one.
        is_full = shutil.disk_usage(workspace.folder).free < _FULL_BYTES
        cause = OSError(errno.ENOSPC, "", str(workspace.folder)) if is_full else error
        if remedy := remedy_for(cause):
            raise SlidegateError(remedy) from error
        if isinstance(error, SlidegateError):
            raise
        traceback.print_exc()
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
