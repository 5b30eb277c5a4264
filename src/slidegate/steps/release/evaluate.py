"""Scores a frozen model on a study's cohorts, and reports. Nothing is trained or registered."""

import shutil
from pathlib import Path

import pandas as pd

from slidegate.backends.mlflow.store import has_store, open_store
from slidegate.cohorts.tables import export_csv
from slidegate.errors import InputError
from slidegate.evaluation.comparison import Scores, standings
from slidegate.evaluation.predictions import per_patient
from slidegate.features.store import OK
from slidegate.inference.card import Card
from slidegate.reports.comparison import CohortComparison
from slidegate.reports.evaluation import MODEL, write_evaluation
from slidegate.runtime import progress
from slidegate.steps.data import old as data
from slidegate.steps.release.frozen import fetched, score_frozen
from slidegate.steps.release.results import CohortEvaluation, Evaluation
from slidegate.steps.sweep.ensembles import for_people
from slidegate.steps.sweep.seen import completed, unchecked_ids
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ACTIVITY = "Evaluating"


def evaluate(study: Study, workspace: Workspace, model: str | None) -> Evaluation:
    if model is None or not Path(model).is_dir():
        with open_store(study, workspace) as store:  # From here on, MLflow looks models up there.
            model = model or store.registry.champion_uri()
    with fetched(model, workspace) as folder:
        card = Card.read(folder)
        seen = card.seen
        if seen.withheld and has_store(study, workspace):
            with open_store(study, workspace) as store:
                seen = completed(seen, store)
        data.version_data(workspace)
        data.validate(workspace, to_train=False)
        slides = score_frozen(folder, seen, study, workspace, list(study.cohorts))
    if not (slides["status"] == OK).any():
        raise InputError(f"No slide could be scored: {slides['status'].value_counts().to_dict()}.")

    progress.report(_ACTIVITY)
    target = workspace.reports / "evaluation"
    shutil.rmtree(target, ignore_errors=True)
    export_csv(for_people(slides), target / "predictions.csv")
    compared, cohorts = [], {}
    for name, own in slides.groupby("cohort"):
        new = own[(own["status"] == OK) & ~own["seen"]]
        if len(new):
            scores = {MODEL: Scores(new, per_patient(new, card.decider), card.decider)}
            compared.append(CohortComparison(name, scores, standings(scores, MODEL)))
        cohorts[name] = _summary(own, new).model_copy(
            update={"auroc": compared[-1].standings[0].auroc if len(new) else {}}
        )
    warnings = [line for name, own in cohorts.items() for line in own.warnings(name)]
    warnings += unchecked_ids("The model", seen)
    write_evaluation(
        target,
        compared,
        familiar=card.familiar_distances,
        warnings=warnings,
        strata=study.strata,
        study=study.name,
        model=model,
    )
    progress.finish(_ACTIVITY)
    return Evaluation(
        model=model, cohorts=cohorts, warnings=warnings, report=target / "report.html"
    )


def _summary(slides: pd.DataFrame, new: pd.DataFrame) -> CohortEvaluation:
    return CohortEvaluation(
        slides=len(new),
        patients=new["patient_id"].nunique(),
        failed=slides.loc[slides["status"] != OK, "status"].value_counts().to_dict(),
        seen_patients=sorted(set(slides.loc[slides["seen"], "patient_id"])),
        unfamiliar_slides=int(new["unfamiliar"].sum()),
        median_distance=float(new["distance"].median()) if len(new) else None,
    )
