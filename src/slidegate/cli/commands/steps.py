"""Commands that run the pipeline, or a part of it."""

from pathlib import Path

import typer

from slidegate.cli.options import AsJson, Cluster, Overrides, Restored, StudyPath
from slidegate.errors import InputError

app = typer.Typer()


@app.command()
def run(study: StudyPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Run the whole pipeline. Finished work is not repeated."""
    from slidegate.cli.session import finish, session
    from slidegate.steps.results import RunResult

    with session(study, overrides, as_json) as opened:
        opened.check_workers()
        from slidegate.backends.kubeflow.local import run_locally
        from slidegate.cluster import relay
        from slidegate_pipelines.study import study_pipeline

        with relay.receiving(opened.workspace):
            pipeline = study_pipeline(tissue=bool(opened.study.tissue))
            run_locally(pipeline, opened.workspace.folder)
        result = RunResult.read(opened.workspace)
    finish(result, as_json)


def _step(
    name: str, study: Path, overrides: Overrides, as_json: bool, *, restored: bool = False
) -> None:
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json) as opened:
        if name in {"tissue", "train", "compare", "gate"}:
            opened.check_workers()
        from slidegate.steps.order import run_through

        result = run_through(name, opened.workspace, restored=restored)
    finish(result, as_json)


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
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Compare the variants, and write the report. With --cluster, fetch the newest one."""
    from slidegate.cli.session import finish, session

    if cluster is None:
        _step("compare", study, overrides, as_json, restored=restored)
        return
    with session(study, overrides, as_json, writes=False, cluster=cluster) as opened:
        if restored:
            raise InputError("Give --restored or --cluster, not both.")
        from slidegate.steps.compare import newest_comparison

        result = newest_comparison(opened.study, opened.workspace)
    finish(result, as_json)


_add_later_step("gate", "Judge the candidate on the external cohorts.")
