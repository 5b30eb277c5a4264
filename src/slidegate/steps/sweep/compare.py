"""The `compare` step: scores every variant, now that the candidate is fixed, and reports."""

import math
from collections.abc import Mapping

import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tracked import SWEEP_RUN, score_prefix
from slidegate.errors import InputError
from slidegate.evaluation.comparison import Scores, standings
from slidegate.evaluation.metrics import metric
from slidegate.features.store import MISSING, OK
from slidegate.reports.comparison import CohortComparison, write_comparison
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context
from slidegate.steps.results import AuditResult, Comparison, Sweep
from slidegate.steps.sweep.ensembles import Ensemble
from slidegate.steps.sweep.ledger import Ledger, attempt_of
from slidegate.steps.sweep.other_tools import others_scores
from slidegate.steps.sweep.scores import HELD_OUT, score_all, scores_of
from slidegate.steps.sweep.search import chosen
from slidegate.steps.sweep.tracking import COMPARED
from slidegate.study.schema import Study
from slidegate.study.variants import FULL
from slidegate.study.workspace import Workspace

_REPORT = "report.html"


def compare(context: Context) -> None:
    """Score the variants, write the report, and log its figures to the sweep's runs."""
    study, workspace = context.study, context.workspace
    sweep, planned = Sweep.read(workspace), chosen(context)
    ensembles, external = [planned[name] for name in sweep.models], study.named("external")
    folder = Comparison.path(workspace).parent
    candidate = planned[sweep.candidate]
    with open_store(study, workspace) as store:  # Before anyone can have seen the scores.
        Ledger(store, workspace.attempts).add(
            attempt_of(sweep, candidate, context), candidate.tasks
        )
    score_all(ensembles, context)
    scores = {ensemble.name: scores_of(ensemble, external) for ensemble in ensembles}
    scores |= others_scores(scores[FULL], context)
    cohorts = []
    for cohort in scores[FULL]:
        variants = {name: scored[cohort] for name, scored in scores.items() if cohort in scored}
        cohorts.append(CohortComparison(cohort, variants, standings(variants, FULL)))

    write_comparison(
        folder,
        cohorts,
        candidate=sweep.candidate,
        strata=study.strata,
        overview=_overview(workspace, candidate, scores[sweep.candidate], sweep),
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
        _log_variants(store, sweep, ensembles, scores, external)
        of_candidate = {name: _metrics(name, s) for name, s in scores[sweep.candidate].items()}
        store.log_model_metrics(store.get_run(sweep.run_id), sweep.model_uri, of_candidate)
        store.log_files(sweep.run_id, sorted(folder.iterdir()))
        store.set_tags(sweep.run_id, COMPARED)


def newest_comparison(study: Study, workspace: Workspace, progress: Progress) -> Comparison:
    """From MLflow alone: the folder needs nothing but the study file."""
    with open_store(study, workspace) as store:
        tracked = store.tracked()
        run = tracked.newest_sweep(**COMPARED)
        if run is None:
            raise InputError(f"No sweep of '{study.name}' on {study.mlflow} has been compared yet.")
        folder = workspace.cluster_reports(run.id)
        folder.mkdir(parents=True, exist_ok=True)
        stored = store.download(run.id, Comparison.path(workspace).name, folder)
        report = store.download(run.id, _REPORT, folder)
        newer = (tracked.newest_sweep() or run).id != run.id
    note = f"MLflow run {run.id}" + "; a newer sweep has not been compared" * newer
    progress.finish("Fetching the comparison", note)
    return Comparison.model_validate_json(stored.read_bytes()).model_copy(update={"report": report})


def _log_variants(
    store: Store,
    sweep: Sweep,
    ensembles: list[Ensemble],
    scores: Mapping[str, Mapping[str, Scores]],
    external: list[str],
) -> None:
    """Give each variant's run the scores of its ensemble, and each trial's run its own."""
    by_run = {sweep.variant_runs[e.point]: scores[e.name] for e in ensembles}
    for ensemble in ensembles:
        for trial in ensemble.trials:
            is_alone = len(ensemble.trials) == 1
            own = scores[ensemble.name] if is_alone else scores_of(ensemble.only(trial), external)
            by_run[sweep.trial_runs[trial.name]] = own
    for run in store.find_runs(**{SWEEP_RUN: sweep.run_id}):  # A person may have deleted some.
        cohorts = by_run.get(run.id, {}).items()
        store.log_metrics(run.id, [{k: v for c, s in cohorts for k, v in _metrics(c, s).items()}])


def _metrics(cohort: str, scores: Scores) -> dict[str, float]:
    """Per patient, under the same names in every run, so that MLflow's Compare view lines up."""
    prefix = score_prefix(None if cohort == HELD_OUT else cohort)
    found = {
        f"{prefix}/{task}_{name}": float(
            metric(name, scores.decider.scored(scores.patients, task))[0]
        )
        for task in scores.tasks
        for name in ("auroc", "balanced_accuracy")
    }
    found = {name: value for name, value in found.items() if not math.isnan(value)}
    aurocs = [value for name, value in found.items() if name.endswith("_auroc")]
    return found | ({f"{prefix}/auroc": sum(aurocs) / len(aurocs)} if aurocs else {})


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
