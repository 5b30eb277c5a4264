"""Commands that run the pipeline on Kubeflow."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, Overrides, StudyPath
from slidegate.errors import InputError

app = typer.Typer()

ClusterFile = Annotated[Path, typer.Option("--cluster", metavar="FILE", help="The cluster file.")]
RunId = Annotated[
    str | None, typer.Option("--run", help="A Kubeflow run. Default: the study's newest.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run until it ends.")]


@app.command()
def submit(
    study: StudyPath,
    cluster: ClusterFile,
    wait: Wait = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and compile, and send nothing.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline on Kubeflow."""
    from slidegate.cli.session import finish, session
    from slidegate.study.base import Section

    result: Section
    with session(study, overrides, as_json, writes=False, cluster=cluster) as opened:
        if wait and dry_run:
            raise InputError("Give --wait or --dry-run, not both.")
        from slidegate.cluster import submit
        from slidegate_pipelines.study import study_pipeline

        assert opened.cluster
        place = opened.study, opened.workspace, opened.cluster
        pipeline = study_pipeline(tissue=bool(opened.study.tissue), cluster=opened.cluster)
        if dry_run:
            result = submit.dry_run(*place, pipeline)
        else:
            run = submit.submit(*place, pipeline)
            result = submit.wait(*place, run.run_id) if wait else run
    finish(result, as_json)


@app.command()
def status(
    study: StudyPath,
    cluster: ClusterFile,
    run_id: RunId = None,
    wait: Wait = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show how a submitted run is doing, or how it ended."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, writes=False, cluster=cluster) as opened:
        from slidegate.cluster import submit

        assert opened.cluster
        look = submit.wait if wait else submit.status
        result = look(opened.study, opened.workspace, opened.cluster, run_id)
    finish(result, as_json)


@app.command()
def cancel(
    study: StudyPath,
    cluster: ClusterFile,
    run_id: RunId = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Stop a submitted run. Its finished work is kept."""
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, writes=False, cluster=cluster) as opened:
        from slidegate.cluster import submit

        assert opened.cluster
        result = submit.cancel(opened.study, opened.cluster, run_id)
    finish(result, as_json)
