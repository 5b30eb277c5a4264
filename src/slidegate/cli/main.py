"""The `slidegate` command. Imports wait until a command needs them, so that help is instant."""

from typing import Annotated

import typer

from slidegate.cli.commands import cluster, predictions, registry, steps, studies, upkeep
from slidegate.runtime.garbage import collect_garbage_seldom

app = typer.Typer(
    help="Train whole-slide models, and promote only those that hold up on an external cohort.",
    epilog="Exit codes: 0 done, 1 failure, 2 bad input, 3 gate not passed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"slidegate {version('slidegate')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    collect_garbage_seldom()


for group in (studies, steps, upkeep, cluster, registry, predictions):
    app.add_typer(group.app)
