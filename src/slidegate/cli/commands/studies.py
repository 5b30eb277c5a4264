"""Commands that make a study, and bring its data."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, Overrides, StudyPath
from slidegate.errors import InputError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    table: Annotated[Path | None, typer.Option(help="Your table of patients and labels.")] = None,
    slides: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Your folder of slides or feature files.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="What to predict. Default: a guess.")
    ] = None,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="The external patients' rows.")
    ] = None,
    patient_column: Annotated[str | None, typer.Option(help="If its header is unusual.")] = None,
    slide_column: Annotated[str | None, typer.Option(help="If its header is unusual.")] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The encoder to use, or the one that made the feature files.")
    ] = None,
    tile_um: Annotated[
        float | None, typer.Option(min=1, help="For feature files: a tile's side in micrometres.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="Without --table: glioma (default), glioma-paper or lmp1.")
    ] = None,
    tables: Annotated[
        Path | None, typer.Option(help="A folder with the preset's tables. Default: download them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented study to edit: for your own table and slides, or from a preset."""
    from slidegate.cli.session import finish, reporting_failures
    from slidegate.steps.results import NewStudy
    from slidegate.study.setup import create_study
    from slidegate.study.workspace import Workspace

    workspace, headers = (
        Workspace.at(folder),
        {"patient_id": patient_column, "slide_id": slide_column},
    )
    with reporting_failures(as_json):
        if not any([table, slides, label, hold_out, encoder, tile_um, *headers.values()]):
            create_study(workspace, preset or "glioma", tables)
            result = NewStudy(study=workspace.study_file)
        elif table is None or slides is None or preset or tables:
            raise InputError(
                "Give both --table and --slides for your own data, or else a --preset."
            )
        else:
            from slidegate.features.imports import Provenance
            from slidegate.steps.data.starting import Start, start_study

            start = Start(
                table=table.expanduser(),
                slides=slides.expanduser(),
                labels=label or [],
                hold_out=hold_out or [],
                headers={key: [header] for key, header in headers.items() if header},
                features=Provenance(encoder=encoder, tile_um=tile_um),
            )
            result = start_study(workspace, start)
    finish(result, as_json)


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("slidegate-demo"),
    preset: Annotated[str, typer.Option(help="glioma or lmp1.")] = "glioma",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Draw a small synthetic cohort, and run it."""
    from slidegate.cli.commands.steps import run
    from slidegate.cli.session import reporting_failures
    from slidegate.demo.setup import draw_demo
    from slidegate.study.workspace import Workspace

    print(
        "The demo's slides are synthetic: its scores say nothing about real tissue.",
        file=sys.stderr,
    )
    with reporting_failures(as_json):
        draw_demo(Workspace.at(folder), preset)
    run(folder, overrides=overrides, as_json=as_json)


@app.command()
def fetch(
    study: StudyPath,
    cohort: Annotated[str | None, typer.Option(help="Only this cohort.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Stop at this many slides a cohort.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the size and stop.")] = False,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Downloads at a time.")] = 4,
    weights: Annotated[
        bool, typer.Option("--weights", help="Only the networks' weights, for an offline run.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Download the slides that the tables list, and the tissue patches."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json) as opened:
        from slidegate.steps.data import fetch

        if weights and (cohort or limit or dry_run):
            raise InputError("--weights does not go with --cohort, --limit or --dry-run.")
        result = (
            fetch.fetch_weights(opened.context())
            if weights
            else fetch.fetch(
                opened.context(), only=cohort, limit=limit, dry_run=dry_run, workers=workers
            )
        )
    opened.finish(result)


@app.command()
def restore(
    study: StudyPath,
    run_id: Annotated[str, typer.Option("--run", help="An MLflow run.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Bring back the data version that a run used."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json) as opened:
        from slidegate.steps.data.dvc_versions import restore

        result = restore(run_id, opened.context())
    opened.finish(result)
