"""The command that scores new slides."""

from pathlib import Path
from typing import Annotated

import typer

from slidegate.cli.options import AsJson, Overrides, StudyPath

app = typer.Typer()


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
    from slidegate.cli.session import finish, session

    with session(study, overrides, as_json, writes=False) as opened:
        from slidegate.cli.printing import predictions  # noqa: F401
        from slidegate.steps import predict

        result = predict.predict(
            opened.workspace, opened.study, slides, out, model=model, mpp=mpp, context=context
        )
    finish(result, as_json)
