"""Carries a failure from a step's own process to the one that waits for it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from slidegate.errors import AuditError, InputError, NotPassedError, SlidegateError
from slidegate.runtime.failures import explained
from slidegate.runtime.files import write_text
from slidegate.runtime.garbage import collect_garbage_seldom
from slidegate.runtime.interrupts import interrupt_on_sigterm
from slidegate.study.workspace import Workspace

_KINDS = (AuditError, InputError, NotPassedError, SlidegateError)


@contextmanager
def sending(workspace: Workspace) -> Iterator[None]:
    """In the step's process: leave the reason if the block fails."""
    interrupt_on_sigterm()
    collect_garbage_seldom()
    try:
        with explained(workspace.log):
            yield
    except SlidegateError as error:
        kind = next(number for number, kind in enumerate(_KINDS) if isinstance(error, kind))
        write_text(workspace.state / "failure.json", json.dumps([kind, str(error)]))
        raise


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
