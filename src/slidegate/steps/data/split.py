"""The `split` step: assigns the internal patients to training, validation and test."""

from contextlib import suppress

import pandas as pd

from slidegate.cohorts.given_splits import given_split
from slidegate.cohorts.splits import SPLIT_COLUMNS, split_patients
from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError
from slidegate.runtime.files import write_text
from slidegate.steps.context import Context
from slidegate.steps.data.split_memory import remember, remembered, vouch_for
from slidegate.steps.results import AuditResult
from slidegate.study.schema import stratum_column


def split(context: Context) -> str:
    study, workspace = context.study, context.workspace
    AuditResult.read(workspace).require_clean(to_train=True)
    if not study.named("internal"):
        raise InputError("The study has no internal cohort to train on.")
    slides = _slides_with_files(context)
    for name, cohort in study.cohorts.items():
        if not (slides["cohort"] == name).any():
            remedy = "Run `slidegate fetch`." if cohort.fetch else "See reports/audit/matches.csv."
            raise InputError(f"No file in {cohort.location} matches a row of '{name}'. {remedy}")
    internal = slides[slides["cohort"].isin(study.named("internal"))]
    if study.split.is_given:
        tables = enumerate(study.split.table)
        files = [workspace.other_table(f"split.table.{n}", table) for n, table in tables]
        splits = given_split(internal, files, study, remembered(context))
    else:
        splits = split_patients(
            internal, list(study.labels.learnt), study.split, remembered(context)
        )
    remember(splits, context)
    text = splits[SPLIT_COLUMNS].to_csv(index=False, lineterminator="\n")
    vouch_for(text, context)
    write_text(workspace.splits, text)
    return f"data version {workspace.data_version()}"


def adopt_first_split(context: Context) -> None:
    """Remember a split from before the study had a history, while its labels are still there."""
    study, workspace = context.study, context.workspace
    if workspace.real.split_memory.exists() or study.split.is_given:
        return
    with suppress(FileNotFoundError, KeyError, ValueError, InputError):
        old, slides = load_csv(workspace.splits), _slides_with_files(context)
        internal = slides[slides["cohort"].isin(study.named("internal"))]
        again = split_patients(internal, list(study.labels.learnt), study.split)
        if again[SPLIT_COLUMNS].astype(str).equals(old):  # Otherwise its settings were others.
            remember(again, context)


def _slides_with_files(context: Context) -> pd.DataFrame:
    workspace = context.workspace
    strata = load_csv(workspace.attributes).filter(regex="^stratum_")
    slides = load_csv(workspace.labels).join(strata)
    slides["hospital"] = slides[stratum_column("hospital")]
    return slides[slides["slide_id"].isin(load_csv(workspace.manifest)["slide_id"])]
