"""Commands that describe a study, and tidy it."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, KubeflowRun, Overrides, StudyPath, Wait
from slidegate.errors import InputError

app = typer.Typer()


@app.command()
def status(
    study: StudyPath,
    cluster: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show a run on this cluster instead.")
    ] = None,
    run_id: KubeflowRun = None,
    wait: Wait = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show what a run would redo, and the sweeps, versions and champion."""
    from slidegate.cli.session import session
    from slidegate.study.base import Section

    result: Section
    with session(
        study, overrides, as_json, access="shared" if cluster else "none", cluster=cluster
    ) as opened:
        if opened.cluster:
            from slidegate.cluster import submit

            place = opened.study, opened.workspace, opened.cluster, run_id
            result = submit.wait(*place, opened.progress) if wait else submit.status(*place)
        elif run_id or wait:
            raise InputError("--run and --wait are for a run on a cluster. Give --cluster too.")
        else:
            from slidegate.cli.printing import upkeep  # noqa: F401
            from slidegate.steps.status import status

            result = status(opened.study, opened.workspace)
    opened.finish(result)


@app.command()
def clean(
    study: StudyPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List it, and free nothing.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Free what no current setting and no registered version needs."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json, access="none" if dry_run else "exclusive") as opened:
        from slidegate.cli.printing import cleaning  # noqa: F401
        from slidegate.steps.clean import clean

        result = clean(
            opened.study, opened.workspace, dry_run=dry_run, in_use=opened.progress.events
        )
    opened.finish(result)
