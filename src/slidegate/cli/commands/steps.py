"""Commands that run the pipeline, or a part of it."""

from pathlib import Path

import typer

from slidegate.cli.options import AsJson, Overrides, Restored, StudyPath

app = typer.Typer()


@app.command()
def run(study: StudyPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Run the whole pipeline. Finished work is not repeated."""
    from slidegate.cli.session import finish, session
    from slidegate.steps.results import RunResult

    with session(study, overrides, as_json) as opened:
        opened.check_workers()
        from slidegate.backends.kubeflow import run_locally
        from slidegate.steps import relay
        from slidegate_pipelines.study import study_pipeline

        with relay.receiving(opened.workspace):
            run_locally(study_pipeline, opened.workspace.folder)
        result = RunResult.read(opened.workspace)
    finish(result, as_json)


def _step(
    name: str, study: Path, overrides: Overrides, as_json: bool, *, restored: bool = False
) -> None:
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json) as opened:
        if name in {"train", "compare", "gate"}:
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
_add_later_step("embed", "Tile and embed the slides that have no bag yet.")
_add_later_step("train", "Train the model and its ablations, and choose the candidate.")
_add_later_step("compare", "Compare the variants, and write the report.")
_add_later_step("gate", "Judge the candidate on the external cohorts.")
