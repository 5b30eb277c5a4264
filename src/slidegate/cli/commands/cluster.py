"""Commands that run the pipeline on Kubeflow."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, KubeflowRun, Overrides, StudyPath, Wait
from slidegate.errors import InputError

app = typer.Typer()

ClusterFile = Annotated[Path, typer.Option("--cluster", metavar="FILE", help="The cluster file.")]


@app.command()
def submit(
    study: StudyPath,
    cluster: Annotated[Path | None, typer.Option(metavar="FILE", help="The cluster file.")] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Rehearse the compiled pipeline on this machine.")
    ] = False,
    wait: Wait = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and compile, and send nothing.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline on Kubeflow."""
    from slidegate.cli.session import session
    from slidegate.study.base import Section

    result: Section
    with session(
        study, overrides, as_json, access="exclusive" if local else "shared", cluster=cluster
    ) as opened:
        if local == bool(cluster):
            raise InputError("Give either --cluster FILE or --local.")
        if dry_run and (wait or local):
            raise InputError("--dry-run does not go with --wait or --local.")
        from slidegate.cluster import rehearsal, submit
        from slidegate.steps.table import all_steps
        from slidegate_pipelines.study import study_pipeline

        pipeline = study_pipeline(all_steps(opened.study), opened.cluster)
        if opened.cluster is None:
            result = rehearsal.rehearse(pipeline, opened.context())
        elif dry_run:
            result = submit.dry_run(opened.study, opened.workspace, opened.cluster, pipeline)
        else:
            place = opened.study, opened.workspace, opened.cluster
            run = submit.submit(*place, pipeline)
            result = submit.wait(*place, run.run_id, opened.progress) if wait else run
    opened.finish(result)


@app.command()
def cancel(
    study: StudyPath,
    cluster: ClusterFile,
    run_id: KubeflowRun = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Stop a submitted run. Its finished work is kept."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json, access="shared", cluster=cluster) as opened:
        from slidegate.cluster import submit

        assert opened.cluster
        result = submit.cancel(opened.study, opened.cluster, run_id)
    opened.finish(result)
