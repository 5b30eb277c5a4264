"""Commands around the registry."""

import socket
from contextlib import suppress
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, ClusterOption, Overrides, Restored, StudyPath, TrustCode
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.privacy import environment

app = typer.Typer()


@app.command()
def promote(
    study: StudyPath,
    version: Annotated[
        int | None, typer.Option(help="A registered version. Default: the last judged.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--run", help="The MLflow run of a version.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Promote whatever the gate says. It is recorded.")
    ] = False,
    reason: Annotated[
        str | None, typer.Option(help="Why: for a pass that waits for a reason, or with --force.")
    ] = None,
    cluster: ClusterOption = None,
    overrides: Overrides = None,
    restored: Restored = False,
    as_json: AsJson = False,
) -> None:
    """Make a version that passed the gate the champion."""
    from slidegate.cli.session import session

    with session(
        study, overrides, as_json, access="shared" if cluster else "exclusive", cluster=cluster
    ) as opened:
        if force and reason is None:
            raise InputError("--force needs a --reason.")
        from slidegate.steps.release import promote

        if not cluster:
            from slidegate.steps.walk import run_through

            run_through("split", opened.context(), restored=restored)
        result = promote.promote(
            opened.study,
            opened.workspace,
            version=version,
            run_id=run_id,
            reason=reason,
            force=force,
            submitted=bool(cluster),
        )
    opened.finish(result)


@app.command()
def rollback(
    study: StudyPath,
    cluster: ClusterOption = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Undo the last promotion."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json, access="shared", cluster=cluster) as opened:
        from slidegate.steps.release import promote

        result = promote.rollback(opened.study, opened.workspace, submitted=bool(cluster))
    opened.finish(result)


@app.command()
def evaluate(
    study: StudyPath,
    model: Annotated[
        str | None, typer.Option(metavar="URI", help="A URI or a folder. Default: the champion.")
    ] = None,
    trust_code: TrustCode = False,
    cluster: ClusterOption = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a frozen model on the study's cohorts. Trains nothing."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json, cluster=cluster) as opened:
        from slidegate.steps.release import evaluate

        result = evaluate.evaluate(model, opened.context(), trust_code=trust_code)
    opened.finish(result)


@app.command()
def ui(
    study: StudyPath,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: ClusterOption = None,
    overrides: Overrides = None,
) -> None:
    """Open the MLflow UI on the study's runs and models."""
    from slidegate.cli.session import reporting_failures
    from slidegate.study.cluster import load_cluster
    from slidegate.study.loading import load_study
    from slidegate.study.workspace import Workspace

    workspace = Workspace.at(study)
    with reporting_failures(as_json=False):
        settings = load_study(workspace.study_file, overrides or [])
        if cluster:
            settings = settings.model_copy(update={"mlflow": load_cluster(cluster).mlflow.url})
        from slidegate.backends.mlflow.location import tracking_uri
        from slidegate.backends.mlflow.store import open_store
        from slidegate.backends.mlflow.ui import runs_link, serve_ui

        def link_at(home: str) -> str:
            with open_store(settings, workspace) as store:
                return runs_link(home, store, settings)

        link = uri = tracking_uri(settings, workspace)
        if uri.startswith("http"):
            # A server that only a browser can sign in to still has its front page.
            with suppress(SlidegateError), environment({"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}):
                link = link_at(uri.rstrip("/"))
            print(f"This study's runs are at {link}")
            return
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise InputError(f"Port {port} is in use. Choose another with --port.")
        link = link_at(f"http://127.0.0.1:{port}")
        print(
            f"In a few seconds, MLflow will be at this address. Ctrl-C stops it.\n{link}",
            flush=True,
        )
        serve_ui(uri, port)
