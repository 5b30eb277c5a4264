"""What every command does around its work: load, lock, log, and turn failures into exit codes."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import typer
from filelock import FileLock, Timeout

from slidegate.cli.printing import kubeflow, registry, steps  # noqa: F401
from slidegate.cli.printing.console import show
from slidegate.cli.terminal import showing_progress
from slidegate.cluster.relay import explained
from slidegate.errors import INTERRUPTED, AuditError, SlidegateError, remedy_for
from slidegate.runtime.interrupts import COMMAND_VARIABLE, exit_quickly, interrupt_on_sigterm
from slidegate.runtime.privacy import stay_private
from slidegate.steps.results import AuditResult
from slidegate.steps.stages import OVERRIDES_VARIABLE
from slidegate.study.base import Section
from slidegate.study.cluster import S3_ENDPOINT_VARIABLE, Cluster, load_cluster
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.schema import Study
from slidegate.study.setup import protect_users_files
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class Session:
    workspace: Workspace
    study: Study
    cluster: Cluster | None = None

    def check_workers(self) -> None:
        """Before hours of embedding, not after. A cluster is checked once it is joined."""
        from slidegate.backends.ray.cluster import require_room, usable_cpus

        if self.study.compute.address is None:
            require_room(self.study.compute.workers, usable_cpus())


@contextmanager
def reporting_failures(as_json: bool, workspace: Workspace | None = None) -> Iterator[None]:
    stay_private()
    interrupt_on_sigterm()
    exit_quickly()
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
    writes: bool = True,
    cluster: Path | None = None,
) -> Iterator[Session]:
    """With a cluster file, the study's runs and models are on that cluster's MLflow."""
    workspace, overrides = Workspace.at(path), list(overrides or [])
    with reporting_failures(as_json, workspace), ExitStack() as stack:
        settings = load_cluster(cluster) if cluster else None
        if settings:
            overrides.append(f"mlflow={json.dumps(settings.mlflow.url)}")
            os.environ[S3_ENDPOINT_VARIABLE] = settings.s3.url
        study = load_study(workspace.study_file, overrides)
        os.environ[OVERRIDES_VARIABLE] = json.dumps(overrides)
        os.environ[COMMAND_VARIABLE] = str(os.getpid())
        if writes:
            protect_users_files(study, workspace)
            try:
                stack.enter_context(FileLock(workspace.state / "lock", timeout=0))
            except Timeout:
                raise SlidegateError(f"Another command is working in {workspace.folder}.") from None
        log = workspace.log
        if os.access(workspace.folder, os.W_OK):
            keep_out_of_git(study, workspace)
        else:  # A colleague's study can still predict.
            log = Path(stack.enter_context(tempfile.TemporaryDirectory()), log.name)
        stack.enter_context(showing_progress(log))
        stack.enter_context(explained(workspace))
        yield Session(workspace, study, settings)


def finish(result: Section, as_json: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        show(result)
    raise typer.Exit(getattr(result, "exit_code", 0))
