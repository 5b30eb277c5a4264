"""The `slidegate` command. Imports wait until a command needs them, so that help is instant."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Train whole-slide models, and promote only those that hold up on an external cohort.",
    epilog="Exit codes: 0 done, 1 failure, 2 bad input, 3 gate not passed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyPath = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A study's folder or its study.yaml.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the study."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Restored = Annotated[
    bool, typer.Option("--restored", help="Use the data that `restore` brought back, as it is.")
]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    preset: Annotated[str, typer.Option(help="glioma or glioma-paper.")] = "glioma",
    tables: Annotated[
        Path | None, typer.Option(help="A folder with the preset's tables. Default: download them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented study to edit."""
    from slidegate.cli import commands

    commands.init(folder, preset, tables, as_json)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("slidegate-demo"),
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Draw a small synthetic cohort, and run it."""
    from slidegate.cli import commands

    commands.demo(folder, overrides, as_json)


@app.command()
def run(study: StudyPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Run the whole pipeline. Finished work is not repeated."""
    from slidegate.cli import commands

    commands.run(study, overrides, as_json)


@app.command()
def fetch(
    study: StudyPath,
    cohort: Annotated[str | None, typer.Option(help="Only this cohort.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many slides a cohort.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the size and stop.")] = False,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Downloads at a time.")] = 4,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Download the slides that the tables list."""
    from slidegate.cli import commands

    commands.fetch(
        study, overrides, as_json, only=cohort, limit=limit, dry_run=dry_run, workers=workers
    )


def _add_data_step(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(study: StudyPath, overrides: Overrides = None, as_json: AsJson = False) -> None:
        from slidegate.cli import commands

        commands.step(name, study, overrides, as_json)


def _add_later_step(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(
        study: StudyPath,
        overrides: Overrides = None,
        restored: Restored = False,
        as_json: AsJson = False,
    ) -> None:
        from slidegate.cli import commands

        commands.step(name, study, overrides, as_json, restored=restored)


_add_data_step("validate", "Read and audit the labels. Needs no slides.")
_add_data_step("split", "Split the internal patients.")
_add_later_step("embed", "Tile and embed the slides that have no bag yet.")
_add_later_step("train", "Train the model and its ablations, and choose the candidate.")
_add_later_step("compare", "Compare the variants, and write the report.")
_add_later_step("gate", "Judge the candidate on the external cohorts.")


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
    from slidegate.cli import commands

    commands.promote(study, overrides, as_json, version=version, run_id=run_id, restored=restored)


@app.command()
def restore(
    study: StudyPath,
    run_id: Annotated[str, typer.Option("--run", help="An MLflow run.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Bring back the data version that a run used."""
    from slidegate.cli import commands

    commands.restore(study, overrides, as_json, run_id=run_id)


@app.command()
def predict(
    study: StudyPath,
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE_OR_FOLDER...")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where predictions.csv goes.")],
    model: Annotated[str | None, typer.Option(metavar="URI", help="Default: the champion.")] = None,
    mpp: Annotated[
        float | None, typer.Option(min=0.05, max=50, help="Override the pixel size.")
    ] = None,
    context: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Imported features: the lower magnification.")
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score new slides."""
    from slidegate.cli import commands

    commands.predict(
        study, overrides, as_json, slides=slides, out=out, model=model, mpp=mpp, context=context
    )


@app.command()
def ui(
    study: StudyPath,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    overrides: Overrides = None,
) -> None:
    """Open the MLflow UI on the study's runs and models."""
    from slidegate.cli import commands

    commands.ui(study, overrides, port)
