"""The command that scores new slides."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, ClusterOption, Overrides, StudyPath, TrustCode

app = typer.Typer()


@app.command()
def predict(
    study: StudyPath,
    slides: Annotated[
        list[str], typer.Argument(metavar="SLIDE_OR_FOLDER...", help="Local paths or s3:// URLs.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables and pages go.")],
    model: Annotated[str | None, typer.Option(metavar="URI", help="Default: the champion.")] = None,
    patients: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Each slide's patient. Default: its barcode."),
    ] = None,
    heatmaps: Annotated[
        bool, typer.Option(help="A page and GeoJSON per slide. They need all its tissue embedded.")
    ] = True,
    mpp: Annotated[
        float | None, typer.Option(min=0.05, max=50, help="Override the pixel size.")
    ] = None,
    context: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Imported features: the lower magnification.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Outlines, each file named after its slide.")
    ] = None,
    all_tissue: Annotated[
        bool, typer.Option("--all-tissue", help="Use the whole of a slide that has no outlines.")
    ] = False,
    trust_code: TrustCode = False,
    cluster: ClusterOption = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score new slides."""
    from slidegate.cli.session import session

    with session(study, overrides, as_json, access="shared", cluster=cluster) as opened:
        from slidegate.cli.printing import predictions  # noqa: F401
        from slidegate.predicting import predict
        from slidegate.predicting.open_model import Options

        options = Options(
            out=out,
            heatmaps=heatmaps,
            mpp=mpp,
            context=context,
            patients=patients,
            regions=regions,
            all_tissue=all_tissue,
        )
        result = predict.predict(
            opened.workspace,
            opened.study,
            slides,
            model,
            options,
            opened.progress,
            trust_code=trust_code,
        )
    opened.finish(result)
