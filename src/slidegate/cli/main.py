"""The `slidegate` command. Imports wait until a command needs them, so that help is instant."""

import typer

from slidegate.cli.commands import cluster, predictions, registry, steps, studies

app = typer.Typer(
    help="Train whole-slide models, and promote only those that hold up on an external cohort.",
    epilog="Exit codes: 0 done, 1 failure, 2 bad input, 3 gate not passed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for group in (studies, steps, cluster, registry, predictions):
    app.add_typer(group.app)
