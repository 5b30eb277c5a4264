"""Commands around the registry."""

import socket
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, Overrides, Restored, StudyPath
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
    overrides: Overrides = None,
    restored: Restored = False,
    as_json: AsJson = False,
) -> None:
    """Make a version that passed the gate the champion."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json) as opened:
        if version is not None and run_id is not None:
            raise InputError("Give --version or --run, not both.")
        from slidegate.steps import promote
        from slidegate.steps.order import run_through

        run_through("split", opened.workspace, restored=restored)
        result = promote.promote(opened.workspace, version=version, run_id=run_id)
    finish(result, as_json)


@app.command()
def ui(
    study: StudyPath,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    overrides: Overrides = None,
) -> None:
    """Open the MLflow UI on the study's runs and models."""
    from slidegate.cli.session import reporting_failures
    from slidegate.study.loading import load_study
    from slidegate.study.workspace import Workspace

    workspace = Workspace.at(study)
    with reporting_failures(as_json=False):
        settings = load_study(workspace.study_file, overrides or [])
        from slidegate.backends.mlflow import serve_ui, tracking_uri

        uri = tracking_uri(settings, workspace)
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
