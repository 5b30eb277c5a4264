"""The `validate` step: reads the labels from the tables, and audits them."""

import json

from slidegate.backends.expectations import run_suites
from slidegate.cohorts.assembly import Assembly, assemble
from slidegate.cohorts.audit import audit_suites, count_cohorts
from slidegate.cohorts.findings import Audit, Requirement
from slidegate.cohorts.labels import patient_labels
from slidegate.cohorts.manifest import slide_checksums
from slidegate.cohorts.tables import export_csv, load_csv, save_csv
from slidegate.evaluation.requirements import requirement
from slidegate.reports.pages import render
from slidegate.runtime.files import write_text
from slidegate.steps.context import Context
from slidegate.steps.data.audit_imports import import_suite
from slidegate.steps.data.outlines import outline_suite
from slidegate.steps.results import REQUIREMENTS, AuditResult
from slidegate.steps.sweep.other_tools import read_predictions
from slidegate.study.schema import Study, stratum_column


def validate(context: Context) -> str:
    """Write the audit and, unless it finds errors, the labels."""
    study, workspace = context.study, context.workspace
    docs = workspace.reports / "audit"
    assembly = assemble(study, workspace, load_csv(workspace.listing))
    counts = count_cohorts(assembly, study)
    checksums = slide_checksums(load_csv(workspace.manifest))
    requirements = _requirements(assembly, study)
    suites = audit_suites(assembly, counts, checksums, study, requirements)
    further = [import_suite(assembly.slides, checksums, context), outline_suite(study, workspace)]
    suites += [suite for suite in further if not suite.table.empty]
    audit = Audit(
        cohorts=counts,
        findings=sorted(run_suites(suites, docs), key=lambda finding: finding.severity),
        decisions=assembly.decisions,
    )
    write_text(workspace.audit, audit.model_dump_json(indent=1))
    write_text(docs / REQUIREMENTS, json.dumps([found.model_dump() for found in requirements]))
    names = [suite.name for suite in suites]
    page = render(
        "audit.html", study=study.name, audit=audit, requirements=requirements, suites=names
    )
    write_text(docs / "index.html", page)
    export_csv(assembly.matches, docs / "matches.csv")
    AuditResult.read(workspace).require_clean(to_train=False)
    save_csv(assembly.labels, workspace.labels)
    save_csv(assembly.attributes, workspace.attributes)
    for name in study.predictions:  # Now, and not after the training.
        read_predictions(name, study, workspace)
    return f"warnings: {len(audit.findings)}"


def _requirements(assembly: Assembly, study: Study) -> list[Requirement]:
    found = []
    slides = assembly.labels.join(assembly.attributes.filter(regex="^stratum_"))
    for rule in study.gate:
        classes = study.labels.tasks[rule.task].classes
        strata = [stratum_column(rule.within)] if rule.within else []
        patients = patient_labels(slides[slides["cohort"] == rule.cohort], [rule.task, *strata])
        patients = patients[patients[rule.task].isin(classes)]
        truth = patients[rule.task].map(classes.index).to_numpy(dtype=int)
        groups = patients[strata[0]].to_numpy(dtype=str) if strata else None
        found.append(requirement(rule, truth, groups, classes))
    return found
