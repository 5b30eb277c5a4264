"""What the pipeline's steps and the commands around a study print."""

from collections.abc import Sequence

from slidegate.cli.printing.console import (
    CASES,
    COLOURS,
    Invocation,
    advise,
    losses,
    number,
    reasons,
    say,
    show,
    some,
    table,
    typed,
)
from slidegate.cohorts.findings import Finding
from slidegate.evaluation.standings import FOLD_METRICS, Estimate, Standing
from slidegate.steps import results
from slidegate.steps.embed.classifier import TissueResult


@show.register
def _(result: results.NewStudy) -> None:
    folder = typed(result.study.parent)
    for note in result.notes:
        say(note)
    say(f"Wrote {result.study}. Read and edit it, then:")
    fetching = [f"fetch {folder} --dry-run"] * result.fetches
    for command in (f"validate {folder}", *fetching, f"run {folder}"):
        say(f"  slidegate {command}")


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
    table(["", *result.audit.cohorts], rows)
    for decision in result.audit.decisions:
        reason = f" {decision.reason}" if decision.reason else ""
        say(
            f"{decision.cohort}: {decision.action} where {decision.where} "
            f"(slides: {decision.slides}).{reason}",
            "dim",
        )
    if result.requirements:
        say("\nWhat each rule takes, at a first attempt:", "bold")
    for requirement in result.requirements:
        say(f"  {requirement.rule} takes {requirement.takes}.")
    for finding in reversed(result.audit.findings):  # Errors last, where the eye is.
        _finding(finding)
    say(f"\nReport: {typed(result.report)}")


@show.register
def _(result: results.SplitResult) -> None:
    parts = ["train", "validation", "test"]
    table(
        ["fold", *parts],
        [[n, *(fold.get(p, 0) for p in parts)] for n, fold in enumerate(result.patients)],
    )
    say(f"Patients in each part. Data version {result.data_version}.")


@show.register
def _(result: results.EmbedResult) -> None:
    for cohort, statuses in result.statuses.items():
        say(f"{cohort}: " + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    reasons(result.failures)
    losses(result.large_losses)
    say(f"Each slide's status: {typed(result.index)}")
    if result.pictures:
        say(f"Their pictures: {typed(result.pictures)}")


@show.register
def _(result: results.Sweep) -> None:
    ranked = sorted(result.validation_auroc.items(), key=lambda item: -item[1])
    table(["variant", "validation AUROC"], [[name, f"{value:.3f}"] for name, value in ranked])
    reasons(result.failures)
    say(f"Candidate: {result.candidate}. MLflow run {result.run_id}.")


@show.register
def _(result: results.Comparison) -> None:
    if any(len(rows) > 1 for rows in result.cohorts.values()):
        for cohort, rows in result.cohorts.items():
            say(f"\nAUROC per patient: {cohort}", "bold")
            _variants(rows, result.candidate)
    elif result.cohorts:
        columns = [rows[0].auroc for rows in result.cohorts.values()]
        table(
            ["AUROC (95% interval)", *result.cohorts],
            [[t, *(c[t] for c in columns)] for t in columns[0]],
        )
    for rows in result.cohorts.values():
        if len(rows[0].over_folds) == 1:  # With several tasks, the report has the room.
            say("Over the folds: mean ± standard deviation", "bold")
            cells = [
                [row.variant, *task.values()] for row in rows for task in row.over_folds.values()
            ]
            table(["variant", *FOLD_METRICS], cells)
    say(f"Report: {typed(result.report)}")


@show.register
def _(result: results.RunResult) -> None:
    if findings := result.audit.audit.findings:
        checks = ", ".join(dict.fromkeys(finding.check for finding in findings))
        say(f"\nThe audit warns of: {checks}. See {typed(result.audit.report)}", "yellow")
    reasons(result.slides.failures | result.sweep.failures)
    losses(result.slides.large_losses)
    show(result.comparison)
    show(result.gate)
    if result.gate.verdict.outcome != "pass":
        say("Nothing was promoted.")
    elif result.gate.version == result.gate.champion:
        say("It is the champion.")


@advise.register
def _(result: results.RunResult, invocation: Invocation) -> None:
    advise(result.gate, invocation)
    say(f"Open MLflow: {invocation.command('ui')}")


@show.register
def _(result: results.Restoration) -> None:
    say(f"Data version {result.data_version} is in {typed(result.folder)}.")


@advise.register
def _(result: results.Restoration, invocation: Invocation) -> None:
    say(f"To train on it: {invocation.command('train', '--restored')}")
    say("Without --restored, a command reads today's tables. The restored data is kept.")


@show.register
def _(result: results.WeightFiles) -> None:
    for name, path in result.files.items():
        say(f"{name}: {typed(path)}")
    say("With the same HF_HOME, the study now runs under HF_HUB_OFFLINE=1.")


@show.register
def _(result: TissueResult) -> None:
    rows = [
        [name, *found.patches.values(), _share(found.predicted, place)]
        for place, (name, found) in enumerate(result.classes.items())
    ]
    if rows:
        table(["class", "train", "validation", "test", "test sensitivity"], rows)
        say(f"Mean F1 {result.test['f1']:.3f}, {result.accuracy_in_words}.")
        if not result.split_by_slide:
            say("To hold whole slides out, give `slide` under `tissue.patches`.", "yellow")
    say(f"The tissue classifier is {result.model}.")


@show.register
def _(result: results.Downloads) -> None:
    for path, state in result.patches.items():
        say(f"{path}: {state}")
    if not result.cohorts:
        return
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
    table(["cohort", "present", "to fetch", "GB", "unavailable", "downloaded"], rows)
    for cohort in result.cohorts.values():
        reasons(cohort.unavailable)
        reasons(cohort.failed)
    total = sum(cohort.planned_bytes for cohort in result.cohorts.values()) / 1e9
    unknown = sum(cohort.unknown_sizes for cohort in result.cohorts.values())
    say(f"Total: {total:,.1f} GB" + f", and {unknown} slides of unknown size" * bool(unknown) + ".")


def _share(counts: Sequence[int], place: int) -> str:
    return number(counts[place] / sum(counts) if any(counts) else None)


def _variants(rows: Sequence[Standing], candidate: str) -> None:
    tasks = list(rows[0].auroc)
    absent = Estimate(value=None)
    cells = [
        [
            row.variant + " *" * (row.variant == candidate),
            *(number(row.auroc.get(task, absent).value) for task in tasks),
            row.mean_auroc,
            row.difference or "",
            row.conclusion,
        ]
        for row in rows
    ]
    table(["variant (* candidate)", *tasks, "mean", "minus full", ""], cells)


def _finding(finding: Finding) -> None:
    say(f"\n{finding.severity}: {finding.check}", f"bold {COLOURS.get(finding.severity, 'yellow')}")
    # One case of each file comes before a second of any.
    first = list(
        {case.split(":")[0].split(" row")[0]: case for case in reversed(finding.cases)}.values()
    )
    cases = list(dict.fromkeys([*reversed(first), *finding.cases]))
    some(cases, most=len(cases) if len(cases) <= 2 * CASES else CASES)
    say(f"  {finding.remedy}", "dim")
