"""The audit: every suite of checks, and the checks on cohorts as a whole."""

import pandas as pd

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.audit_files import unreadable_suite
from slidegate.cohorts.audit_masks import mask_suite
from slidegate.cohorts.audit_rows import identity_suite, label_suite, spreadsheet_suite, value_suite
from slidegate.cohorts.audit_scores import score_suites
from slidegate.cohorts.audit_stains import stain_suite
from slidegate.cohorts.checks import Check, Suite, between, one_of
from slidegate.cohorts.findings import TOO_FEW_TO_TRAIN, CohortCounts, Requirement
from slidegate.cohorts.labels import WHOLE_NUMBER, patient_labels
from slidegate.errors import listing
from slidegate.study.rules import MIN_PATIENTS
from slidegate.study.schema import Study, stratum_column
from slidegate.study.scheme import UNKNOWN

_MIN_TO_TRAIN = 3
_DEFAULT_STRATA = {"hospital", "grade"}
# With this many patients, a true GISTIC column all but surely holds a 0 or a -2.
_ENOUGH_CALLS = 10


def audit_suites(
    assembly: Assembly,
    counts: dict[str, CohortCounts],
    checksums: pd.Series,
    study: Study,
    requirements: list[Requirement],
) -> list[Suite]:
    """Return every suite of checks that has rows to check."""
    suites = [
        identity_suite(assembly, checksums, study),
        spreadsheet_suite(assembly),
        stain_suite(assembly, study),
        value_suite(assembly, study),
        *score_suites(assembly),
        label_suite(assembly, study),
        mask_suite(assembly),
        _copy_number_suite(assembly),
        _column_suite(assembly, counts, study),
        _file_suite(assembly),
        unreadable_suite(assembly, checksums),
        _training_suite(counts, study),
        _gate_suite(counts, study, requirements),
        _choice_suite(assembly),
    ]
    return [suite for suite in suites if not suite.table.empty]


def count_cohorts(assembly: Assembly, study: Study) -> dict[str, CohortCounts]:
    """Count each cohort's rows, slides and patients, and the patients in each class."""
    counts = {}
    read = pd.concat(
        t[["cohort", "task", "column"]] for t in (assembly.readings, assembly.measures)
    )
    used = read.drop_duplicates()
    for name, cohort in study.cohorts.items():
        in_cohort = assembly.labels["cohort"] == name
        patients = patient_labels(assembly.labels[in_cohort], list(study.labels.tasks))
        columns = used[used["cohort"] == name].groupby("task")["column"]
        counts[name] = CohortCounts(
            role=cohort.role,
            rows_in_table=len(assembly.listed[name]),
            patients_in_table=assembly.listed[name].nunique(),
            slides=(assembly.labels.loc[in_cohort, "slide_id"] != "").sum(),
            patients=len(patients),
            slides_found=(assembly.slides.loc[in_cohort, "path"] != "").sum(),
            classes={
                task: {c or UNKNOWN: (patients[task] == c).sum() for c in [*spec.classes, ""]}
                for task, spec in study.labels.tasks.items()
            },
            columns={task: list(headers) for task, headers in columns},
        )
    return counts


def _copy_number_suite(assembly: Assembly) -> Suite:
    readings = assembly.readings[assembly.readings["assumes_gistic"].astype(bool)]
    numeric = readings[readings["key"].str.fullmatch(WHOLE_NUMBER)]
    rows = []
    for (_, file, column), cells in numeric.groupby(["cohort", "file", "column"]):
        calls = set(map(int, cells["key"].unique()))
        only_gains = min(calls) >= 0 and max(calls) > 0
        enough = cells["patient_id"].nunique() >= _ENOUGH_CALLS
        two_state = not calls & {0, -2} and (enough or calls == {-1, 1})
        rows.append((file, column, listing(sorted(calls)), not (only_gains or two_state)))
    check = Check(
        "not GISTIC",
        "error",
        one_of("fits_gistic", True),
        "'{column}' holds only {calls}, which cannot be GISTIC calls (-2 to 2, with 0 for normal)",
        "Name the coding in the cohort's `values`, as in {cdkn: loss_or_none}, {cdkn: copies} or, "
        "if it is GISTIC after all, {cdkn: gistic}. Or `join` a GISTIC table.",
    )
    table = pd.DataFrame(rows, columns=["file", "column", "calls", "fits_gistic"])
    return Suite("copy-number", table, [check])


def _column_suite(assembly: Assembly, counts: dict[str, CohortCounts], study: Study) -> Suite:
    rows = [
        (name, task, task in counts[name].columns or any(m.task == task for m in cohort.mask))
        for name, cohort in study.cohorts.items()
        for task, spec in study.labels.tasks.items()
        if not spec.rules and task not in study.labels.skip
    ]
    rows += [
        ("study.yaml", name, (assembly.attributes[stratum_column(name)] != "").any())
        for name in study.table_columns
        if name not in _DEFAULT_STRATA
    ]
    check = Check(
        "column not found",
        "warning",
        one_of("found", True),
        "no column gives '{name}'",
        "It is unknown for every patient. If the table has it, check the spelling; a task's header "
        "goes under the cohort's `columns`.",
    )
    return Suite("columns", pd.DataFrame(rows, columns=["file", "name", "found"]), [check])


def _file_suite(assembly: Assembly) -> Suite:
    check = Check(
        "slides without rows",
        "warning",
        one_of("listed", True),
        "no row for {path}",
        "They are not used. If they should be, add rows or set the cohort's `match`.",
    )
    return Suite("files", assembly.strays.rename(columns={"folder": "file"}), [check])


def _training_suite(counts: dict[str, CohortCounts], study: Study) -> Suite:
    rows = []
    internal = study.named("internal")
    for name, task in study.labels.learnt.items() if internal else ():
        sizes = {c: sum(counts[n].classes[name][c] for n in internal) for c in task.classes}
        trainable = sum(size >= _MIN_TO_TRAIN for size in sizes.values())
        smallest = min(sizes.values()) if trainable >= 2 else None
        rows.append((listing(internal), name, _patients(sizes), trainable, smallest))
    checks = [
        Check(
            TOO_FEW_TO_TRAIN,
            "error",
            between("trainable_classes", low=2),
            "{task} has {sizes}",
            f"A task needs two classes of {_MIN_TO_TRAIN} patients or more. Name its column under "
            "the cohort's `columns`, or list the task under `labels.skip`.",
        ),
        Check(
            "small class",
            "warning",
            between("smallest_class", low=MIN_PATIENTS),
            "{task} has {sizes}",
            "The model will learn little about the smallest class.",
        ),
    ]
    table = pd.DataFrame(
        rows, columns=["file", "task", "sizes", "trainable_classes", "smallest_class"]
    )
    return Suite("training", table.astype({"smallest_class": float}), checks)


def _gate_suite(
    counts: dict[str, CohortCounts], study: Study, requirements: list[Requirement]
) -> Suite:
    can_pass = {found.rule: found.can_pass for found in requirements}
    rows: list[dict[str, object]] = []
    for cohort in study.named("external"):
        for name, task in study.labels.learnt.items():
            sizes = {c: counts[cohort].classes[name][c] for c in task.classes}
            scarce = {c: size for c, size in sizes.items() if size < MIN_PATIENTS}
            row = {"file": cohort, "task": name, "sizes": _patients(scarce)}
            rows.append(row | {"smallest_class": min(sizes.values())})
            rules = [rule for rule in study.gate if (rule.cohort, rule.task) == (cohort, name)]
            for rule in map(str, rules):
                rests_on = _patients(scarce or sizes)
                rows.append(row | {"rule": rule, "sizes": rests_on, "can_pass": can_pass[rule]})
    checks = [
        Check(
            "too few patients for AUROC",
            "warning",
            between("smallest_class", low=MIN_PATIENTS),
            "{sizes} cannot support an AUROC rule on {task}",
            f"A rule needs {MIN_PATIENTS} patients in each class that it measures.",
        ),
        Check(
            "rule cannot pass",
            "warning",
            one_of("can_pass", True),
            "'{rule}' rests on {sizes}",
            "No model can pass this gate. Change the rule, or add external patients.",
        ),
    ]
    columns = ["file", "task", "sizes", "rule", "smallest_class", "can_pass"]
    return Suite("gate", pd.DataFrame(rows, columns=columns), checks)


def _choice_suite(assembly: Assembly) -> Suite:
    rows = [
        {
            "file": d.cohort,
            "action": d.action,
            "unmatched": listing(d.absent) or d.where,
            "matches": d.slides > 0 and not d.absent,
        }
        for d in assembly.decisions
    ]
    check = Check(
        "choice without effect",
        "warning",
        one_of("matches", True),
        "'{action}' finds no row for: {unmatched}",
        "Check its spelling in study.yaml.",
    )
    return Suite("choices", pd.DataFrame(rows), [check])


def _patients(sizes: dict[str, int]) -> str:
    return ", ".join(f"{size} {name} patient{'s' * (size != 1)}" for name, size in sizes.items())
