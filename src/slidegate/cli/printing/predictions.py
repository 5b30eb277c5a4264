"""What `predict` prints."""

from slidegate.cli.printing.console import reasons, say, show, table, typed
from slidegate.steps.predict import Predictions

_PREDICTIONS = 20


@show.register
def _(result: Predictions) -> None:
    if shown := list(result.classes.items())[:_PREDICTIONS]:
        table(["slide", *shown[0][1]], [[slide, *classes.values()] for slide, classes in shown])
    reasons(result.failures)
    say(f"{result.model} scored {len(result.classes)} slides; {len(result.failures)} failed.")
    say(f"Probabilities: {typed(result.file)}")
