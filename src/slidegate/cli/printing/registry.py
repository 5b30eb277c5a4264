"""What the gate and the registry's commands print."""

from collections.abc import Sequence

from rich.text import Text

from slidegate.cli.printing.console import (
    Invocation,
    advise,
    number,
    outcome,
    say,
    show,
    table,
    typed,
)
from slidegate.steps.release.results import Evaluation, GateResult, Promotion


@show.register
def _(result: GateResult) -> None:
    verdict = result.verdict
    rows = [
        [r.rule, number(r.estimate), r.bound_in_words, r.patients, outcome(r.outcome)]
        for r in verdict.rules
    ]
    if rows:
        table(["rule", "estimate", "bound (confidence)", "patients", ""], rows)
    for line in [*(f"{r.rule}: {r.reason}." for r in verdict.rules if r.reason), *verdict.reasons]:
        say(line)
    for note in filter(None, [result.cause, *verdict.notes]):
        say(note, "yellow")
    for name, count in result.models_scored.items():
        say(f"Models scored on the patients of {name} so far: {count}.", "dim")
    for name, cohort in verdict.cohorts.items():
        if failed := ", ".join(f"{count} {status}" for status, count in cohort.failed.items()):
            say(f"Of {cohort.slides} slides of {name}, not scored: {failed}.", "yellow")
    say(Text.assemble(("Verdict: ", "bold"), outcome(verdict.outcome)))
    if verdict.outcome == "pass":
        say(f"The candidate, {result.candidate}, is version {result.version} in the registry.")
        if verdict.holds and result.version != result.champion:
            say("It is not promoted until you give a reason, because:", "bold yellow")
            for hold in verdict.holds:
                say(f"  {hold}", "yellow")
        return
    for hold in verdict.holds:
        say(hold, "yellow")
    if result.version is not None and result.version == result.champion:
        say(f"This is the champion, version {result.version}. It keeps the alias.", "bold red")


@advise.register
def _(result: GateResult, invocation: Invocation) -> None:
    if result.verdict.outcome == "pass" and result.version != result.champion:
        if result.rolled_back:
            say("This model was rolled back, so a run does not promote it.")
        options = ["--version", str(result.version), *["--restored"] * invocation.restored]
        command = invocation.command("promote", *options)
        command += ' --reason "…"' * bool(result.verdict.holds)
        say(f"To make it the champion: {command}")


@show.register
def _(result: Promotion) -> None:
    before = (
        f", in place of {result.previous}" if result.previous not in {None, result.version} else ""
    )
    say(f"Version {result.version} of {result.model} is the champion{before}.")
    if result.overridden:
        say(f"This was forced, and is recorded on the version. {result.overridden}", "yellow")
    for warning in result.warnings:
        say(warning, "yellow")


@show.register
def _(result: Evaluation) -> None:
    cohorts = result.cohorts.values()
    tasks = dict.fromkeys(task for cohort in cohorts for task in cohort.auroc)
    rows: list[Sequence[object]] = [
        ["patients (slides)", *(f"{c.patients} ({c.slides})" for c in cohorts)],
        *([f"{task} AUROC", *(c.auroc.get(task, "") for c in cohorts)] for task in tasks),
        ["median distance (limit 1)", *(number(c.median_distance) for c in cohorts)],
    ]
    table(["", *result.cohorts], rows)
    for warning in result.warnings:
        say(warning, "yellow")
    say(f"Report: {typed(result.report)}")
