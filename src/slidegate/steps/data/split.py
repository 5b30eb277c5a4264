"""The `split` step: assigns the internal patients to training, validation and test."""

from slidegate.cohorts.splits import split_patients
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import InputError
from slidegate.steps.context import Context
from slidegate.steps.results import AuditResult
from slidegate.study.schema import stratum_column


def split(context: Context) -> str:
    study, workspace = context.study, context.workspace
    labels = load_csv(workspace.labels)
    AuditResult.read(workspace).require_clean(to_train=True)
    if not study.named("internal"):
        raise InputError("The study has no internal cohort to train on.")
    labels["hospital"] = load_csv(workspace.attributes)[stratum_column("hospital")]
    present = labels["slide_id"].isin(load_csv(workspace.manifest)["slide_id"])
    for name, cohort in study.cohorts.items():
        if not present[labels["cohort"] == name].any():
            remedy = "Run `slidegate fetch`." if cohort.fetch else "See reports/audit/matches.csv."
            raise InputError(f"No file in {cohort.location} matches a row of '{name}'. {remedy}")
    internal = labels[present & labels["cohort"].isin(study.named("internal"))]
    save_csv(split_patients(internal, list(study.labels.learnt), study.split), workspace.splits)
    return f"data version {workspace.data_version()}"
