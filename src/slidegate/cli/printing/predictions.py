"""What `predict` prints."""

from slidegate.cli.printing.console import losses, reasons, say, show, table, typed
from slidegate.errors import listing
from slidegate.predicting.predict import Predictions

_PREDICTIONS = 20


@show.register
def _(result: Predictions) -> None:
    if shown := list(result.classes.items())[:_PREDICTIONS]:
        table(["slide", *shown[0][1]], [[slide, *classes.values()] for slide, classes in shown])
    reasons(result.failures)
    losses(result.large_losses)
    if result.unfamiliar:
        say(f"Unlike the training slides: {listing(result.unfamiliar)}", "yellow")
    if result.disagreeing:
        say(f"At odds with the rules on its markers: {listing(result.disagreeing)}", "yellow")
    if result.warning:
        say(result.warning, "yellow")
    say(f"{result.model} scored {len(result.classes)} slides; {len(result.failures)} failed.")
    say(f"Probabilities: {typed(result.file)} and {typed(result.patients_file)}")
    say(f"Report: {typed(result.page)}")
    say("For research use, not for diagnosis.", "dim")
