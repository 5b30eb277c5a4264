"""The `split` step: assigns the internal patients to training, validation and test."""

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
    labels = load_csv(workspace.labels)
    AuditResult.read(workspace).require_clean(to_train=True)
    if not study.named("internal"):
        raise InputError("The study has no internal cohort to train on.")
    labels = labels.join(load_csv(workspace.attributes).filter(regex="^stratum_"))
    labels["hospital"] = labels[stratum_column("hospital")]
    present = labels["slide_id"].isin(load_csv(workspace.manifest)["slide_id"])
    for name, cohort in study.cohorts.items():
        if not present[labels["cohort"] == name].any():
            remedy = "Run `slidegate fetch`." if cohort.fetch else "See reports/audit/matches.csv."
            raise InputError(f"No file in {cohort.location} matches a row of '{name}'. {remedy}")
    internal = labels[present & labels["cohort"].isin(study.named("internal"))]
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
