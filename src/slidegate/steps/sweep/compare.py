"""Gathers every variant's predictions for the report and for MLflow."""

import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.evaluation.comparison import Scores, standings
from slidegate.evaluation.metrics import metric
from slidegate.evaluation.standings import Standing
from slidegate.features.store import MISSING, OK
from slidegate.reports.comparison import CohortComparison, write_comparison
from slidegate.runtime import progress
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.attempts import record_looks
from slidegate.steps.sweep.ensembles import HELD_OUT, Ensemble, plan_sweep
from slidegate.steps.sweep.tracking import PARENT_TAG
from slidegate.study.schema import FULL, Study
from slidegate.study.workspace import Workspace


def compare_variants(
    study: Study, workspace: Workspace, sweep: Sweep, folder: Path
) -> dict[str, list[Standing]]:
    planned = plan_sweep(study, workspace)
    ensembles = [planned[name] for name in sweep.validation_auroc]
    external = study.named("external")
    with open_store(study, workspace) as store:
        record_looks(store, sweep.run_id, external, [own.weights_key for own in ensembles])
    scores = {e.name: e.scores(external) for e in progress.track("Scoring variants", ensembles)}
    cohorts = []
    for cohort in scores[FULL]:
        variants = {name: own[cohort] for name, own in scores.items() if cohort in own}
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
    with open_store(study, workspace) as store:
        _log_children(store, sweep, ensembles, external)
        store.log_metrics(sweep.run_id, [_flat_metrics(scores[sweep.candidate])])
        store.log_files(sweep.run_id, sorted(folder.iterdir()))
    return {cohort.name: list(cohort.standings) for cohort in cohorts}


def _log_children(
    store: Store, sweep: Sweep, ensembles: list[Ensemble], external: list[str]
) -> None:
    children = store.find_runs(**{PARENT_TAG: sweep.run_id})
    runs = {child.tags["trial"]: child.id for child in children if child.finished}
    for ensemble in ensembles:
        for trial in ensemble.trials:
            store.log_metrics(
                runs[trial.name], [_flat_metrics(ensemble.only(trial).scores(external))]
            )


def _flat_metrics(cohorts: Mapping[str, Scores]) -> dict[str, float]:
    """Per patient, under the same names in every run, so that MLflow's Compare view lines up."""
    values: dict[str, float] = {}
    for cohort, scores in cohorts.items():
        prefix = "test" if cohort == HELD_OUT else f"external/{cohort}"
        own = {
            f"{prefix}/{task}_{name}": float(
                metric(name, scores.decider.scored(scores.patients, task))[0]
            )
            for task in scores.tasks
            for name in ("auroc", "balanced_accuracy")
        }
        own = {name: value for name, value in own.items() if not math.isnan(value)}
        if aurocs := [value for name, value in own.items() if name.endswith("_auroc")]:
            values |= own | {f"{prefix}/auroc": sum(aurocs) / len(aurocs)}
    return values


def _overview(
    workspace: Workspace, candidate: Ensemble, scores: Mapping[str, Scores], sweep: Sweep
) -> dict[str, pd.DataFrame]:
    audit = AuditResult.read(workspace).audit
    scored = [p for own in scores.values() for p in own.patients["patient_id"]]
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
            stage: f"{own['patient_id'].nunique():,} ({len(own):,})"
            for stage, own in stages.items()
        }
        listed = f"{counts.patients_in_table:,} ({counts.rows_in_table:,})"
        flow.append({"cohort": name, "role": counts.role, "in the table": listed} | sizes)
        classes[name] = {(t, c): n for t, own in counts.classes.items() for c, n in own.items()}
    validation = pd.Series(sweep.validation_auroc).sort_values(ascending=False).map("{:.3f}".format)
    return {
        "Patients (slides), from the tables to the scores": pd.DataFrame(flow),
        "Patients by class": pd.DataFrame(classes).rename_axis(["task", "class"]).reset_index(),
        "Internal validation, on which the candidate was chosen": validation.rename_axis(
            "variant"
        ).reset_index(name="mean AUROC"),
    }
