"""What every command does around its work: load, lock, log, and turn failures into exit codes."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import typer

from slidegate.cli.printing import kubeflow, registry, steps  # noqa: F401
from slidegate.cli.printing.console import Invocation, advise, show
from slidegate.errors import INTERRUPTED, AuditError, SlidegateError, remedy_for
from slidegate.runtime.display import showing_progress
from slidegate.runtime.failures import explained
from slidegate.runtime.interrupts import interrupt_on_sigterm
from slidegate.runtime.logs import output_to
from slidegate.runtime.privacy import stay_private
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context, claimed, open_context
from slidegate.steps.results import AuditResult
from slidegate.study.base import Section
from slidegate.study.cluster import S3_ENDPOINT_VARIABLE, Cluster, load_cluster
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

Access = Literal["exclusive", "shared", "none"]
"""A command may write results, or only to the log beside other commands, or nothing at all."""


@dataclass(frozen=True)
class Session:
    study: Study
    workspace: Workspace
    progress: Progress
    cluster: Cluster | None
    invocation: Invocation
    as_json: bool
    _stack: ExitStack

    def context(self) -> Context:
        """What the steps are given. It lasts as long as the session."""
        return self._stack.enter_context(open_context(self.study, self.workspace, self.progress))

    def finish(self, result: Section) -> None:
        """Print the result, once the session has ended, and exit with its code."""
        finish(result, self.as_json, self.invocation)


@contextmanager
def reporting_failures(as_json: bool, workspace: Workspace | None = None) -> Iterator[None]:
    stay_private()
    interrupt_on_sigterm()
    try:
        yield
    except KeyboardInterrupt:
        print(
            "Interrupted. Finished work is kept: run the command again to carry on.",
            file=sys.stderr,
        )
        raise typer.Exit(INTERRUPTED) from None
    except (SlidegateError, OSError) as error:
        code = error.exit_code if isinstance(error, SlidegateError) else 1
        message = remedy_for(error) or str(error)
        document: dict[str, object] = {"error": message, "exit_code": code}
        if isinstance(error, AuditError) and workspace:
            audit = AuditResult.read(workspace)
            document |= audit.model_dump(mode="json")
            if not as_json:
                show(audit)
        if as_json:
            print(json.dumps(document, indent=1))
        print(f"Error: {message}", file=sys.stderr)
        raise typer.Exit(code) from None


@contextmanager
def session(
    path: Path,
    overrides: list[str] | None,
    as_json: bool,
    *,
    access: Access = "exclusive",
    cluster: Path | None = None,
    restored: bool = False,
) -> Iterator[Session]:
    """With a cluster file, the study's runs and models are on that cluster's MLflow."""
    workspace, overrides = Workspace.at(path), list(overrides or [])
    invocation = Invocation(workspace.folder, overrides, cluster, restored)
    with reporting_failures(as_json, workspace), ExitStack() as stack:
        settings = load_cluster(cluster) if cluster else None
        if settings:
            overrides = [*overrides, f"mlflow={json.dumps(settings.mlflow.url)}"]
            os.environ[S3_ENDPOINT_VARIABLE] = settings.s3.url
        study = load_study(workspace.study_file, overrides)
        log, events = workspace.log, workspace.state
        if access == "exclusive":
            stack.enter_context(claimed(study, workspace))
        else:
            events = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if access == "shared" and os.access(workspace.folder, os.W_OK):
                keep_out_of_git(study, workspace)
            else:  # A colleague's study can still predict.
                log = events / log.name
        screen = stack.enter_context(os.fdopen(os.dup(2), "w"))
        stack.enter_context(output_to(log, " ".join(["slidegate", *sys.argv[1:2]])))
        progress = stack.enter_context(showing_progress(screen, events))
        stack.enter_context(explained(log, is_kept=log == workspace.log))
        yield Session(study, workspace, progress, settings, invocation, as_json, stack)


def finish(result: Section, as_json: bool, invocation: Invocation | None = None) -> None:
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        show(result)
        if invocation:
            advise(result, invocation)
    raise typer.Exit(getattr(result, "exit_code", 0))
