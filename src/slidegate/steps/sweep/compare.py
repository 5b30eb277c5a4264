"""The `compare` step: scores every variant, now that the candidate is fixed, and reports."""

import math
from collections.abc import Mapping

import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.errors import InputError
from slidegate.evaluation.comparison import Scores, standings
from slidegate.evaluation.metrics import metric
from slidegate.features.store import MISSING, OK
from slidegate.reports.comparison import CohortComparison, write_comparison
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context
from slidegate.steps.results import AuditResult, Comparison, Sweep
from slidegate.steps.sweep.attempts import attempt_tags
from slidegate.steps.sweep.ensembles import Ensemble, plan_sweep
from slidegate.steps.sweep.scores import HELD_OUT, score_all, scores_of
from slidegate.steps.sweep.tracking import COMPARED, PARENT_TAG, newest_sweep
from slidegate.study.schema import FULL, Study
from slidegate.study.workspace import Workspace

_REPORT = "report.html"


def compare(context: Context) -> None:
    """Score the variants, write the report, and log its figures to the sweep's runs."""
    study, workspace = context.study, context.workspace
    sweep, planned = Sweep.read(workspace), plan_sweep(context)
    ensembles, external = [planned[name] for name in sweep.models], study.named("external")
    folder = Comparison.path(workspace).parent
    with open_store(study, workspace) as store:
        store.set_tags(sweep.run_id, attempt_tags(external, sweep.models.values()))
    score_all(ensembles, context)
    scores = {ensemble.name: scores_of(ensemble, external) for ensemble in ensembles}
    cohorts = []
    for cohort in scores[FULL]:
        variants = {name: scored[cohort] for name, scored in scores.items() if cohort in scored}
        cohorts.append(CohortComparison(cohort, variants, standings(variants, FULL)))

    write_comparison(
        folder,
        cohorts,
        candidate=sweep.candidate,
        strata=study.strata,
        overview=_overview(workspace, planned[sweep.candidate], scores[sweep.candidate], sweep),
        study=study.name,
        data_version=sweep.data_version,
        run_id=sweep.run_id,
        failures=sweep.failures,
    )
    Comparison(
        candidate=sweep.candidate,
        cohorts={cohort.name: list(cohort.standings) for cohort in cohorts},
        report=folder / _REPORT,
    ).write(workspace)
    with open_store(study, workspace) as store:
        _log_children(store, sweep, ensembles, external)
        store.log_metrics(sweep.run_id, [_flat_metrics(scores[sweep.candidate])])
        store.log_files(sweep.run_id, sorted(folder.iterdir()))
        store.set_tags(sweep.run_id, COMPARED)


def newest_comparison(study: Study, workspace: Workspace, progress: Progress) -> Comparison:
    """From MLflow alone: the folder needs nothing but the study file."""
    with open_store(study, workspace) as store:
        run = newest_sweep(store, **COMPARED)
        if run is None:
            raise InputError(f"No sweep of '{study.name}' on {study.mlflow} has been compared yet.")
        folder = workspace.cluster_reports(run.id)
        folder.mkdir(parents=True, exist_ok=True)
        stored = store.download(run.id, Comparison.path(workspace).name, folder)
        report = store.download(run.id, _REPORT, folder)
        newer = (newest_sweep(store) or run).id != run.id
    note = f"MLflow run {run.id}" + "; a newer sweep has not been compared" * newer
    progress.finish("Fetching the comparison", note)
    return Comparison.model_validate_json(stored.read_bytes()).model_copy(update={"report": report})


def _log_children(
    store: Store, sweep: Sweep, ensembles: list[Ensemble], external: list[str]
) -> None:
    children = store.find_runs(**{PARENT_TAG: sweep.run_id})
    runs = {child.tags["trial"]: child.id for child in children if child.finished}
    for ensemble in ensembles:
        for trial in ensemble.trials:
            store.log_metrics(
                runs[trial.name], [_flat_metrics(scores_of(ensemble.only(trial), external))]
            )


def _flat_metrics(cohorts: Mapping[str, Scores]) -> dict[str, float]:
    """Per patient, under the same names in every run, so that MLflow's Compare view lines up."""
    values: dict[str, float] = {}
    for cohort, scores in cohorts.items():
        prefix = "test" if cohort == HELD_OUT else f"external/{cohort}"
        found = {
            f"{prefix}/{task}_{name}": float(
                metric(name, scores.decider.scored(scores.patients, task))[0]
            )
            for task in scores.tasks
            for name in ("auroc", "balanced_accuracy")
        }
        found = {name: value for name, value in found.items() if not math.isnan(value)}
        if aurocs := [value for name, value in found.items() if name.endswith("_auroc")]:
            values |= found | {f"{prefix}/auroc": sum(aurocs) / len(aurocs)}
    return values


def _overview(
    workspace: Workspace, candidate: Ensemble, scores: Mapping[str, Scores], sweep: Sweep
) -> dict[str, pd.DataFrame]:
    audit = AuditResult.read(workspace).audit
    scored = [p for cohort in scores.values() for p in cohort.patients["patient_id"]]
    flow, classes = [], {}
    for name, counts in audit.cohorts.items():
        slides = candidate.slides[candidate.slides["cohort"] == name]
        stages = {
            "in the study": slides,
            "with a file": slides[slides["status"] != MISSING],
            "with features": slides[slides["status"] == OK],
            "scored unseen": slides[(slides["status"] == OK) & slides["patient_id"].isin(scored)],
        }
        sizes = {
            stage: f"{left['patient_id'].nunique():,} ({len(left):,})"
            for stage, left in stages.items()
        }
        listed = f"{counts.patients_in_table:,} ({counts.rows_in_table:,})"
        flow.append({"cohort": name, "role": counts.role, "in the table": listed} | sizes)
        classes[name] = {(t, c): n for t, task in counts.classes.items() for c, n in task.items()}
    validation = pd.Series(sweep.validation_auroc).sort_values(ascending=False).map("{:.3f}".format)
    return {
        "Patients (slides), from the tables to the scores": pd.DataFrame(flow),
        "Patients by class": pd.DataFrame(classes).rename_axis(["task", "class"]).reset_index(),
        "Internal validation, on which the candidate was chosen": validation.rename_axis(
            "variant"
        ).reset_index(name="mean AUROC"),
    }
