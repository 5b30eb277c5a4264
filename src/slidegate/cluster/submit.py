"""Sends a study to a cluster, and follows its run from the user's machine."""

import tempfile
import time
from pathlib import Path
from typing import Any

from slidegate.backends.kubeflow.server import PipelineRun, Server, compile_to
from slidegate.backends.outages import keep_trying
from slidegate.cluster.journal import Journal
from slidegate.cluster.results import ClusterRun, DryRun
from slidegate.cluster.submission import prepare
from slidegate.errors import INTERRUPTED, InputError, SlidegateError
from slidegate.runtime.files import write_text
from slidegate.runtime.progress import Progress
from slidegate.steps.results import AuditResult
from slidegate.study.cluster import Cluster
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_POLL_SECONDS = 5
_OUTAGE_SECONDS = 300


def dry_run(study: Study, workspace: Workspace, cluster: Cluster, pipeline: Any) -> DryRun:
    submission, tables = prepare(study, workspace, cluster)
    package = workspace.cluster_reports("pipeline.yaml")
    compile_to(pipeline, {"study": submission.address}, package)
    return DryRun(pipeline=package, tables=list(tables.values()), prefix=cluster.s3.prefix)


def submit(study: Study, workspace: Workspace, cluster: Cluster, pipeline: Any) -> ClusterRun:
    submission, tables = prepare(study, workspace, cluster)
    arguments, name = {"study": submission.address}, submission.address.rpartition("/")[2]
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "pipeline.yaml")
        compile_to(pipeline, arguments, package)
        server = Server(cluster)
        experiment = server.open_experiment(study.name)  # No table leaves before the login holds.
        submission.send(tables)
        run = server.start(experiment, f"{study.name} {name}", package, arguments)
    return ClusterRun(run_id=run.id, link=cluster.run_link(run.id), state=run.state)


def status(study: Study, workspace: Workspace, cluster: Cluster, run_id: str | None) -> ClusterRun:
    run = _find(study, cluster, run_id)
    return _described(run, Journal.fetch(run.arguments["study"], run.id), workspace, cluster)


def wait(
    study: Study, workspace: Workspace, cluster: Cluster, run_id: str | None, progress: Progress
) -> ClusterRun:
    """Show the run's progress until it ends. Ctrl-C ends the waiting, not the run."""
    run, journal = _find(study, cluster, run_id), Journal()
    progress.finish("Kubeflow run", cluster.run_link(run.id))

    def look() -> tuple[PipelineRun, Journal]:
        # A new connection each time, since a token file may have been renewed.
        now = Server(cluster).run(run.id)
        return now, Journal.fetch(now.arguments["study"], now.id)

    def is_outage(error: BaseException) -> bool:
        return isinstance(error, SlidegateError) and not isinstance(error, InputError)

    try:
        while True:
            shown = journal.events
            run, journal = keep_trying(
                look, is_outage, seconds=_OUTAGE_SECONDS, pause=_POLL_SECONDS
            )
            for activity, event in journal.events.items():
                if event != shown.get(activity):
                    progress.report(**event)
            if run.ended:
                return _described(run, journal, workspace, cluster)
            time.sleep(_POLL_SECONDS)
    except SlidegateError as error:
        raise type(error)(f"{error}\nThe run carries on without this command.") from None
    except KeyboardInterrupt:
        last = _described(run, journal, workspace, cluster)
        return last.model_copy(update={"exit_code": INTERRUPTED})


def cancel(study: Study, cluster: Cluster, run_id: str | None) -> ClusterRun:
    run = _find(study, cluster, run_id)
    if run.ended:
        raise InputError(f"Run {run.id} has ended already: {run.state.lower()}.")
    if run.state != "CANCELING":
        Server(cluster).cancel(run.id)
    return ClusterRun(run_id=run.id, link=cluster.run_link(run.id), state="CANCELING")


def _find(study: Study, cluster: Cluster, run_id: str | None) -> PipelineRun:
    server = Server(cluster)
    run = server.run(run_id) if run_id else server.newest_run(study.name)
    if run is None:
        raise InputError(f"'{study.name}' has not been submitted to {cluster.kubeflow.url}.")
    if str(run.arguments.get("study")).split("/")[-3:-1] != ["submissions", study.name]:
        raise InputError(f"Run {run.id} is not a submission of '{study.name}'.")
    return run


def _described(
    run: PipelineRun, journal: Journal, workspace: Workspace, cluster: Cluster
) -> ClusterRun:
    copies = Workspace(workspace.cluster_reports(run.id))
    page, error, exit_code = copies.reports / "audit" / "index.html", "", 0
    if run.state == "SUCCEEDED" and journal.gate:
        exit_code = journal.gate.exit_code
    elif run.ended:
        exit_code = journal.exit_code or 1
        error = journal.error or run.error or _unexplained(run, journal)
    for path, text in ((copies.log, journal.log), (page, journal.audit_page)):
        if text:
            write_text(path, text)
            error = error.replace(f"{journal.folder}/{path.relative_to(copies.folder)}", str(path))
    going = [e for e in journal.events.values() if e["done"] >= 0 and e["done"] != e["total"]]
    return ClusterRun(
        run_id=run.id,
        link=cluster.run_link(run.id),
        state=run.state,
        exit_code=exit_code,
        step=journal.step,
        progress={} if run.ended else {event["activity"]: event["note"] for event in going},
        error=error,
        log=copies.log if journal.log else None,
        audit=journal.audit and AuditResult(audit=journal.audit, report=page),
        gate=journal.gate,
        mlflow_link=journal.gate and cluster.mlflow_link(journal.gate.run_id),
    )


def _unexplained(run: PipelineRun, journal: Journal) -> str:
    if run.state == "CANCELED":
        return "The run was cancelled."
    causes = (
        "A pod was cancelled, ran out of memory or time, or could not start."
        if journal.step
        else "No pod has reported. Check the image, the secrets and `s3.in_cluster`."
    )
    return f"The run left no reason. {causes} The Kubeflow UI has each pod's log."
