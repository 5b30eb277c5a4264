"""Commands that run the pipeline, or a part of it."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, ClusterOption, Overrides, Restored, StudyPath
from slidegate.errors import InputError

app = typer.Typer()


@app.command()
def run(
    study: StudyPath,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be redone, and change nothing.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Run the whole pipeline. Finished work is not repeated."""
    from slidegate.cli.session import session
    from slidegate.study.base import Section

    result: Section
    with session(study, overrides, as_json, access="none" if dry_run else "exclusive") as opened:
        from slidegate.cli.printing import upkeep  # noqa: F401
        from slidegate.steps.outcomes import run_all
        from slidegate.steps.preview import plan_run

        result = plan_run(opened.study, opened.workspace) if dry_run else run_all(opened.context())
    opened.finish(result)


def _step(
    name: str, study: Path, overrides: Overrides, as_json: bool, *, restored: bool = False
) -> None:
    from slidegate.cli.session import session

    with session(study, overrides, as_json, restored=restored) as opened:
        from slidegate.steps.outcomes import run_step

        result = run_step(name, opened.context(), restored=restored)
    opened.finish(result)


def _add_data_step(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(study: StudyPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
        _step(name, study, overrides, as_json)


def _add_later_step(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(
        study: StudyPath,
        overrides: Overrides = None,
        restored: Restored = False,
        as_json: AsJson = False,
    ) -> None:
        _step(name, study, overrides, as_json, restored=restored)


_add_data_step("validate", "Read and audit the labels. Needs no slides.")
_add_data_step("split", "Split the internal patients.")
_add_data_step("tissue", "Train the tissue classifier. Needs no slides.")
_add_later_step("embed", "Tile and embed the slides that have no bag yet.")
_add_later_step("train", "Train the model and its ablations, and choose the candidate.")


@app.command()
def compare(
    study: StudyPath,
    overrides: Overrides = None,
    restored: Restored = False,
    cluster: ClusterOption = None,
    as_json: AsJson = False,
) -> None:
    """Compare the variants, and write the report. With --cluster, fetch the newest one."""
    from slidegate.cli.session import session

    if cluster is None:
        _step("compare", study, overrides, as_json, restored=restored)
        return
    with session(study, overrides, as_json, access="shared", cluster=cluster) as opened:
        if restored:
            raise InputError("Give --restored or --cluster, not both.")
        from slidegate.steps.sweep.compare import newest_comparison

        result = newest_comparison(opened.study, opened.workspace, opened.progress)
    opened.finish(result)


_add_later_step("gate", "Judge the candidate on the external cohorts.")
