"""A step in a pod: the run's workspace on the volume, and the journal that the user reads."""

import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import yaml

from slidegate.backends import s3
from slidegate.backends.ray.session import RayOnDemand
from slidegate.cluster import shared_stores
from slidegate.cluster.journal import Journal
from slidegate.cluster.submission import Submission
from slidegate.errors import AuditError, InputError, NotPassedError, SlidegateError
from slidegate.runtime.failures import explained
from slidegate.runtime.files import write_text
from slidegate.runtime.interrupts import interrupt_on_sigterm
from slidegate.runtime.logs import output_to
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context, open_context
from slidegate.steps.release.results import GateResult
from slidegate.steps.results import AuditResult
from slidegate.study.schema import Study
from slidegate.study.setup import protect_users_files
from slidegate.study.workspace import Workspace

_LOG_BYTES = 200_000
_SECONDS_BETWEEN_POSTS = 10
_FINAL = {kind.exit_code: kind for kind in (InputError, NotPassedError)}


def receive(address: str, run_id: str) -> Workspace:
    """Lay a submission out as a study folder. A retry finds the same one."""
    try:
        if not run_id.replace("-", "").isalnum():
            raise SlidegateError(f"Kubeflow gave '{run_id}' in place of the run's id.")
        submission = Submission.fetch(address)
        workspace = shared_stores.new_workspace(submission.cluster, submission.study.name, run_id)
        for table in submission.tables:
            s3.fetch_object(f"{address}/{table}", workspace.locate(table))
        write_study(submission.study, workspace)
        protect_users_files(submission.study, workspace)
        submission.write(workspace)
    except (SlidegateError, OSError) as error:
        failure = Journal(
            step="receive", error=str(error), exit_code=getattr(error, "exit_code", 1)
        )
        failure.post(address, run_id)
        raise
    return workspace


def write_study(study: Study, workspace: Workspace) -> None:
    settings = study.model_dump(mode="json")
    write_text(workspace.study_file, yaml.safe_dump(settings, sort_keys=False))


@contextmanager
def context_of(workspace: Workspace, progress: Progress, *, on_ray: bool) -> Iterator[Context]:
    """Yield the context of a submitted run. `on_ray` says that this process is a Ray job's."""
    submission = Submission.read(workspace)
    tags = {"kubeflow_run": submission.cluster.run_link(workspace.folder.name)}
    # A pod cannot reach the study's Ray cluster, so it does leftover work on a Ray of its own.
    ray = None if on_ray else RayOnDemand()
    with open_context(submission.study, workspace, progress, ray=ray, tags=tags) as context:
        yield context


@contextmanager
def reporting(workspace: Workspace, step: str) -> Iterator[Context]:
    """Keep the journal while a step runs. Bad input is final: a retry repeats it at once."""
    interrupt_on_sigterm()
    logging.getLogger("botocore").setLevel(logging.WARNING)  # KFP has asked for every detail.
    earlier = Journal.read(workspace) if Journal.path(workspace).exists() else Journal()
    if earlier.exit_code in _FINAL:
        _post(earlier, workspace)
        raise _FINAL[earlier.exit_code](earlier.error)
    outcome: dict[str, Any] = {}
    with os.fdopen(os.dup(1), "wb") as screen:
        writer = _JournalWriter(workspace, step, earlier.events, screen)
        writer.start()
        try:
            with (
                output_to(workspace.log, step),
                explained(workspace.log),
                context_of(workspace, writer.progress, on_ray=False) as context,
            ):
                yield context
        except KeyboardInterrupt:
            outcome = {"error": "It was cancelled, evicted or out of time.", "exit_code": 1}
            raise
        except SlidegateError as error:
            outcome = {"error": str(error), "exit_code": error.exit_code}
            if isinstance(error, AuditError):
                result = AuditResult.read(workspace)
                outcome |= {"audit": result.audit, "audit_page": result.report.read_text("utf-8")}
            raise
        finally:
            writer.ended.set()
            writer.join()
            _post(writer.journal(**outcome).write(workspace), workspace)


def _post(journal: Journal, workspace: Workspace) -> None:
    journal.post(Submission.read(workspace).address, workspace.folder.name)


class _JournalWriter(threading.Thread):
    """Repeats the log on the pod's own output, for the Kubeflow UI, and posts the progress."""

    def __init__(
        self, workspace: Workspace, step: str, events: dict[str, Any], screen: BinaryIO
    ) -> None:
        super().__init__(daemon=True)
        self._workspace, self._step, self._screen = workspace, step, screen
        self._events, self._events_read = dict(events), 0
        self._events_file = workspace.state / f"events-{step}.jsonl"
        self._events_file.write_bytes(b"")
        self.progress = Progress(self._events_file)
        self._log = workspace.log.open("a+b")
        self.ended = threading.Event()

    def run(self) -> None:
        with self._log:
            seconds, last = 0, False
            while not last:
                last, seconds = self.ended.wait(1), seconds + 1
                self._screen.write(self._log.read())
                self._screen.flush()
                if seconds % _SECONDS_BETWEEN_POSTS == 0 and not last:
                    with suppress(SlidegateError):  # Only the last post must arrive.
                        _post(self.journal(), self._workspace)

    def journal(self, **outcome: Any) -> Journal:
        workspace = self._workspace
        with self._events_file.open("rb") as file:
            file.seek(self._events_read)
            *lines, unfinished = file.read().split(b"\n")
            self._events_read = file.tell() - len(unfinished)
        for line in lines:
            with suppress(ValueError):  # Over NFS, two nodes' lines can overwrite each other.
                event = json.loads(line)
                self._events[event["activity"]] = event
        with workspace.log.open("rb") as log:
            log.seek(max(workspace.log.stat().st_size - _LOG_BYTES, 0))
            tail = log.read().decode(errors="replace")
        return Journal(
            step=self._step,
            folder=str(workspace.folder),
            events=self._events,
            log=tail,
            gate=GateResult.read_if_whole(workspace),
            **outcome,
        )
