"""`submit --local`: the compiled pipeline on this machine, with a process for each step."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slidegate.cluster import relay
from slidegate.runtime.interrupts import end_with
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context, open_context
from slidegate.steps.outcomes import run_result
from slidegate.steps.results import RunResult
from slidegate.steps.stored import Stored
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


class Rehearsal(Stored):
    """What the command hands to the steps' processes, as a submission does on a cluster."""

    study: Study
    events: Path | None
    command: int
    """The id of the process that holds the study's lock."""

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.state / "rehearsal.json"


def rehearse(pipeline: Any, context: Context) -> RunResult:
    from slidegate.backends.kubeflow.local import run_locally

    workspace = context.workspace
    rehearsal = Rehearsal(study=context.study, events=context.progress.events, command=os.getpid())
    rehearsal.write(workspace)
    with relay.receiving(workspace):
        run_locally(pipeline, workspace.folder)
    return run_result(context)


@contextmanager
def rehearsing(workspace: Workspace) -> Iterator[Context]:
    """In a step's process: yield its context."""
    rehearsal = Rehearsal.read(workspace)
    end_with(rehearsal.command)
    with (
        relay.sending(workspace),
        open_context(rehearsal.study, workspace, Progress(rehearsal.events)) as context,
    ):
        yield context
