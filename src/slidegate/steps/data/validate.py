"""The `labels` and `split` stages."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from slidegate.cohorts.assembly import assemble
from slidegate.cohorts.audit import audit_suites, count_cohorts
from slidegate.cohorts.findings import Audit
from slidegate.cohorts.manifest import slide_checksums
from slidegate.cohorts.splits import split_patients
from slidegate.cohorts.tables import export_csv, load_csv, save_csv
from slidegate.errors import InputError
from slidegate.runtime.files import write_text
from slidegate.steps.results import AuditResult
from slidegate.study.schema import stratum_column
from slidegate.study.workspace import Workspace


def write_labels(workspace: Workspace) -> None:
    with _never_collected():
        from slidegate.backends.expectations import run_suites
        from slidegate.reports.pages import render

    study, docs = workspace.resolved_study(), workspace.reports / "audit"
    assembly = assemble(study, workspace, load_csv(workspace.listing))
    counts = count_cohorts(assembly, study)
    suites = audit_suites(assembly, counts, slide_checksums(load_csv(workspace.manifest)), study)
    audit = Audit(
        cohorts=counts,
        findings=sorted(run_suites(suites, docs), key=lambda finding: finding.severity),
        decisions=assembly.decisions,
    )
    write_text(workspace.audit, audit.model_dump_json(indent=1))
    page = render("audit.html", study=study.name, audit=audit, suites=[s.name for s in suites])
    write_text(docs / "index.html", page)
    export_csv(assembly.matches, docs / "matches.csv")
    AuditResult.read(workspace).require_clean(to_train=False)
    save_csv(assembly.labels, workspace.labels)
    save_csv(assembly.attributes, workspace.attributes)


def write_splits(workspace: Workspace) -> None:
    study, labels = workspace.resolved_study(), load_csv(workspace.labels)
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


@contextmanager
def _never_collected() -> Iterator[None]:
    """For large imports, whose objects the collector would search in vain, now and at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
