"""What `clean` prints."""

from slidegate.cli.printing.console import say, show, size, table
from slidegate.steps.clean import Cleaning


@show.register
def _(result: Cleaning) -> None:
    found = {kind: freed for kind, freed in result.freed.items() if freed.paths}
    if result.note:
        say(result.note, "yellow")
    if not found:
        say("There is nothing to free.")
        return
    table(["", "how many", "size"], [[k, len(f.paths), size(f.bytes)] for k, f in found.items()])
    total = size(sum(freed.bytes for freed in found.values()))
    say(f"{total} would be freed. --json lists the paths." if result.dry_run else f"Freed {total}.")
