"""Results as people read them. Markup is off, so that users' text stays text."""

import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slidegate.cohorts.findings import Finding
from slidegate.evaluation.standings import Estimate, Standing
from slidegate.steps import results

_CASES = 3
_PREDICTIONS = 20
_COLOURS = {"pass": "green", "fail": "red", "error": "red"}


@singledispatch
def show(result: object) -> None:
    raise NotImplementedError(type(result))


@show.register
def _(result: results.NewStudy) -> None:
    folder = _typed(result.study.parent)
    _say(f"Wrote {result.study}. Read and edit it, then:")
    for command in (f"validate {folder}", f"fetch {folder} --dry-run", f"run {folder}"):
        _say(f"  slidegate {command}")


@show.register
def _(result: results.AuditResult) -> None:
    cohorts = result.audit.cohorts.values()
    rows: list[list[object]] = [
        ["patients", *(cohort.patients for cohort in cohorts)],
        ["slides (found)", *(f"{cohort.slides} ({cohort.slides_found})" for cohort in cohorts)],
    ]
    for task, classes in next(iter(cohorts)).classes.items():
        rows += [
            [f"{task} {name}", *(cohort.classes[task][name] for cohort in cohorts)]
            for name in classes
        ]
    _table(["", *result.audit.cohorts], rows)
    for decision in result.audit.decisions:
        reason = f" {decision.reason}" if decision.reason else ""
        _say(
            f"{decision.cohort}: {decision.action} where {decision.where} "
            f"(slides: {decision.slides}).{reason}",
            "dim",
        )
    for finding in reversed(result.audit.findings):  # Errors last, where the eye is.
        _finding(finding)
    _say(f"\nReport: {_typed(result.report)}")


@show.register
def _(result: results.SplitResult) -> None:
    parts = ["train", "validation", "test"]
    _table(
        ["fold", *parts],
        [[n, *(fold.get(p, 0) for p in parts)] for n, fold in enumerate(result.patients)],
    )
    _say(f"Patients in each part. Data version {result.data_version}.")


@show.register
def _(result: results.EmbedResult) -> None:
    for cohort, statuses in result.statuses.items():
        _say(f"{cohort}: " + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    _reasons(result.failures)
    _say(f"Each slide's status: {_typed(result.index)}")


@show.register
def _(result: results.Sweep) -> None:
    ranked = sorted(result.validation_auroc.items(), key=lambda item: -item[1])
    _table(["variant", "validation AUROC"], [[name, f"{value:.3f}"] for name, value in ranked])
    _reasons(result.failures)
    _say(f"Candidate: {result.candidate}. MLflow run {result.run_id}.")


@show.register
def _(result: results.Comparison) -> None:
    if any(len(rows) > 1 for rows in result.cohorts.values()):
        for cohort, rows in result.cohorts.items():
            _say(f"\nAUROC per patient: {cohort}", "bold")
            _variants(rows, result.candidate)
    elif result.cohorts:
        columns = [rows[0].auroc for rows in result.cohorts.values()]
        _table(
            ["AUROC (95% interval)", *result.cohorts],
            [[t, *(c[t] for c in columns)] for t in columns[0]],
        )
    _say(f"Report: {_typed(result.report)}")


@show.register
def _(result: results.GateResult) -> None:
    verdict = result.verdict
    rows = [
        [r.rule, _number(r.estimate), _number(r.bound), r.patients, _outcome(r.outcome)]
        for r in verdict.rules
    ]
    if rows:
        _table(["rule", "estimate", "95% bound", "patients", ""], rows)
    for line in [*(f"{r.rule}: {r.reason}." for r in verdict.rules if r.reason), *verdict.reasons]:
        _say(line)
    for name, cohort in verdict.cohorts.items():
        if failed := ", ".join(f"{count} {status}" for status, count in cohort.failed.items()):
            _say(f"Of {cohort.slides} slides of {name}, not scored: {failed}.", "yellow")
    _say(Text.assemble(("Verdict: ", "bold"), _outcome(verdict.outcome)))
    if verdict.outcome == "pass":
        _say(f"The candidate, {result.candidate}, is version {result.version} in the registry.")
    elif result.version is not None and result.version == result.champion:
        _say(f"This is the champion, version {result.version}. It keeps the alias.", "bold red")


@show.register
def _(result: results.RunResult) -> None:
    if findings := result.audit.audit.findings:
        checks = ", ".join(dict.fromkeys(finding.check for finding in findings))
        _say(f"\nThe audit warns of: {checks}. See {_typed(result.audit.report)}", "yellow")
    _reasons(result.slides.failures | result.sweep.failures)
    show(result.comparison)
    show(result.gate)
    if result.gate.promote_now:
        _say("It is the champion.")
    elif result.gate.verdict.outcome == "pass":
        promote = f"{_program()} promote {_typed(result.folder)} --version {result.gate.version}"
        _say(f"To make it the champion: {promote}")
    else:
        _say("Nothing was promoted.")
    _say(f"Open MLflow: {_program()} ui {_typed(result.folder)}")


@show.register
def _(result: results.Promotion) -> None:
    before = (
        f", in place of {result.previous}" if result.previous not in {None, result.version} else ""
    )
    _say(f"Version {result.version} of {result.model} is the champion{before}.")


@show.register
def _(result: results.Restoration) -> None:
    _say(f"Data version {result.data_version} is in {_typed(result.folder)}.")
    _say(
        "Train on it with `slidegate train --restored`. Without that flag, today's tables are read."
    )


@show.register
def _(result: results.Downloads) -> None:
    rows = [
        [
            name,
            c.present,
            c.planned,
            f"{c.planned_bytes / 1e9:,.1f}" + "+" * bool(c.unknown_sizes),
            len(c.unavailable),
            c.downloaded,
        ]
        for name, c in result.cohorts.items()
    ]
    _table(["cohort", "present", "to fetch", "GB", "unavailable", "downloaded"], rows)
    for cohort in result.cohorts.values():
        _reasons(cohort.unavailable)
        _reasons(cohort.failed)
    total = sum(cohort.planned_bytes for cohort in result.cohorts.values()) / 1e9
    unknown = sum(cohort.unknown_sizes for cohort in result.cohorts.values())
    _say(
        f"Total: {total:,.1f} GB" + f", and {unknown} slides of unknown size" * bool(unknown) + "."
    )


@show.register
def _(result: results.Predictions) -> None:
    if shown := list(result.classes.items())[:_PREDICTIONS]:
        _table(["slide", *shown[0][1]], [[slide, *classes.values()] for slide, classes in shown])
    _reasons(result.failures)
    _say(f"{result.model} scored {len(result.classes)} slides; {len(result.failures)} failed.")
    _say(f"Probabilities: {_typed(result.file)}")


def _variants(rows: Sequence[Standing], candidate: str) -> None:
    tasks = list(rows[0].auroc)
    absent = Estimate(value=None)
    cells = [
        [
            row.variant + " *" * (row.variant == candidate),
            *(_number(row.auroc.get(task, absent).value) for task in tasks),
            row.mean_auroc,
            row.difference or "",
            row.conclusion,
        ]
        for row in rows
    ]
    _table(["variant (* candidate)", *tasks, "mean", "minus full", ""], cells)


def _finding(finding: Finding) -> None:
    _say(
        f"\n{finding.severity}: {finding.check}", f"bold {_COLOURS.get(finding.severity, 'yellow')}"
    )
    # One case of each file comes before a second of any.
    first = list(
        {case.split(":")[0].split(" row")[0]: case for case in reversed(finding.cases)}.values()
    )
    cases = list(dict.fromkeys([*reversed(first), *finding.cases]))
    _some(cases, most=len(cases) if len(cases) <= 2 * _CASES else _CASES)
    _say(f"  {finding.remedy}", "dim")


def _reasons(reasons: Mapping[str, str]) -> None:
    _some([f"{name}: {reason}" for name, reason in reasons.items()], _CASES)


def _some(lines: Sequence[str], most: int) -> None:
    for line in lines[:most]:
        _say(f"  {line}")
    if len(lines) > most:
        _say(f"  and {len(lines) - most:,} more")


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else _plain(str(cell)) for cell in row))
    console = _console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


def _say(text: str | Text, style: str | None = None) -> None:
    _console().print(text if isinstance(text, Text) else _plain(text), style=style, soft_wrap=True)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _plain(text: str) -> Text:
    return Text(text.replace("\x1b", "?"))


def _outcome(outcome: str) -> Text:
    return Text(outcome.replace("_", " "), f"bold {_COLOURS.get(outcome, 'yellow')}")


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _typed(path: Path) -> str:
    """The path as one would type it here."""
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def _program() -> str:
    """`make demo` runs us from an environment that is not on the PATH."""
    script = Path(sys.argv[0]).absolute()
    return "slidegate" if shutil.which("slidegate") == str(script) else _typed(script)
