"""Commands around the registry."""

import socket
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, Cluster, Overrides, Restored, StudyPath
from slidegate.errors import InputError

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
    reason: Annotated[str | None, typer.Option(help="Why, with --force.")] = None,
    cluster: Cluster = None,
    overrides: Overrides = None,
    restored: Restored = False,
    as_json: AsJson = False,
) -> None:
    """Make a version that passed the gate the champion."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, writes=not cluster, cluster=cluster) as opened:
        if version is not None and run_id is not None:
            raise InputError("Give --version or --run, not both.")
        if force != (reason is not None):
            raise InputError("--force and --reason go together.")
        from slidegate.steps.release import promote

        if not cluster:
            from slidegate.steps.order import run_through

            run_through("split", opened.workspace, restored=restored)
        result = promote.promote(
            opened.workspace,
            version=version,
            run_id=run_id,
            reason=reason,
            submitted=opened.study if cluster else None,
        )
    finish(result, as_json)


@app.command()
def rollback(
    study: StudyPath, cluster: Cluster = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Restore the champion before this one."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, writes=False, cluster=cluster) as opened:
        from slidegate.steps.release import promote

        result = promote.rollback(opened.study, opened.workspace)
    finish(result, as_json)


@app.command()
def evaluate(
    study: StudyPath,
    model: Annotated[
        str | None, typer.Option(metavar="URI", help="A URI or a folder. Default: the champion.")
    ] = None,
    cluster: Cluster = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a frozen model on the study's cohorts. Trains nothing."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, cluster=cluster) as opened:
        from slidegate.steps.release import evaluate

        result = evaluate.evaluate(opened.study, opened.workspace, model)
    finish(result, as_json)


@app.command()
def ui(
    study: StudyPath,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    cluster: Cluster = None,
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
        from slidegate.backends.mlflow.store import serve_ui, tracking_uri

        uri = load_cluster(cluster).mlflow.url if cluster else tracking_uri(settings, workspace)
        if uri.startswith("http"):
            print(f"This study's runs are at {uri}")
            return
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise InputError(f"Port {port} is in use. Choose another with --port.")
        print(
            f"MLflow will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.",
            flush=True,
        )
        serve_ui(uri, port)
