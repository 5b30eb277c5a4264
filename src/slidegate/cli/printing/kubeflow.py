"""What the commands around Kubeflow print."""

import sys

from slidegate.cli.printing.console import Invocation, advise, say, show, typed
from slidegate.cluster.results import ClusterRun, DryRun


@show.register
def _(result: DryRun) -> None:
    say(f"The compiled pipeline is {typed(result.pipeline)}. Nothing was sent.")
    say(f"A submission would copy the study to {result.prefix}, with these tables:")
    for table in result.tables:
        say(f"  {typed(table)}")


@show.register
def _(result: ClusterRun) -> None:
    step = f" in the step {result.step}" * bool(result.step and result.state != "SUCCEEDED")
    say(f"Run {result.run_id}: {result.state.lower()}{step}.", "bold")
    for activity, note in result.progress.items():
        say(f"  {activity}: {note}" if note else f"  {activity}")
    for part in filter(None, [result.audit, result.gate]):
        show(part)
    if result.state == "SUCCEEDED" and (gate := result.gate):
        if gate.promote_now:
            say("It is the champion.")
        elif gate.verdict.outcome != "pass":
            say("Nothing was promoted.")
    places = {"Kubeflow": result.link, "MLflow": result.mlflow_link}
    for name, place in (places | {"Log": result.log and typed(result.log)}).items():
        if place:
            say(f"{name}: {place}")
    if result.error:
        print(f"Error: {result.error}", file=sys.stderr)


@advise.register
def _(result: ClusterRun, invocation: Invocation) -> None:
    if result.state == "SUCCEEDED" and result.gate and not result.gate.promote_now:
        advise(result.gate, invocation)
