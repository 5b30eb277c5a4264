"""Scores a frozen model on a study's cohorts, and reports. Nothing is trained or registered."""

import shutil
from pathlib import Path

import pandas as pd

from slidegate.backends.mlflow.location import has_store
from slidegate.backends.mlflow.store import open_store
from slidegate.backends.pyfunc import is_registered_by
from slidegate.cohorts.tables import export_csv
from slidegate.errors import InputError
from slidegate.evaluation.comparison import Scores, standings
from slidegate.evaluation.predictions import per_patient
from slidegate.features.store import OK
from slidegate.inference.card import Card
from slidegate.reports.comparison import CohortComparison
from slidegate.reports.evaluation import MODEL, write_evaluation
from slidegate.steps.context import Context
from slidegate.steps.release.frozen import cut_otherwise, fetched, score_frozen
from slidegate.steps.release.results import CohortEvaluation, Evaluation
from slidegate.steps.sweep.ensembles import for_people
from slidegate.steps.sweep.seen import completed, unchecked_ids
from slidegate.steps.walk import run_through

_ACTIVITY = "Evaluating"


def evaluate(model: str | None, context: Context, *, trust_code: bool = False) -> Evaluation:
    """`model` is a URI or a folder; by default, the champion."""
    study, workspace, progress = context.study, context.workspace, context.progress
    if model is None or not Path(model).is_dir():
        with open_store(study, workspace) as store:  # From here on, MLflow looks models up there.
            model = model or store.registry.champion_uri()
    with fetched(model, workspace) as folder:
        card = Card.read(folder)
        if not (trust_code or is_registered_by(study, model)):
            card.require_trusted(study.code.values())
        seen = card.seen
        if seen.withheld and has_store(study, workspace):
            with open_store(study, workspace) as store:
                seen = completed(seen, store)
        run_through("validate", context)
        slides = score_frozen(folder, seen, list(study.cohorts), context, "the model")
    if not (slides["status"] == OK).any():
        raise InputError(f"No slide could be scored: {slides['status'].value_counts().to_dict()}.")

    progress.report(_ACTIVITY)
    target = workspace.reports / "evaluation"
    shutil.rmtree(target, ignore_errors=True)
    export_csv(for_people(slides), target / "predictions.csv")
    compared, cohorts = [], {}
    for name, rows in slides.groupby("cohort"):
        new = rows[(rows["status"] == OK) & ~rows["seen"]]
        if len(new):
            scores = {MODEL: Scores(new, per_patient(new, card.decider), card.decider)}
            compared.append(CohortComparison(name, scores, standings(scores, MODEL)))
        cohorts[name] = _summary(rows, new).model_copy(
            update={"auroc": compared[-1].standings[0].auroc if len(new) else {}}
        )
    warnings = [line for name, cohort in cohorts.items() for line in cohort.warnings(name)]
    warnings += unchecked_ids("The model", seen)
    warnings += cut_otherwise("the model", card.regions, list(study.cohorts), study)
    if card.imported and seen.were_remade(slides):
        warnings.append(
            "The feature files that the model was trained on have been replaced. If the new ones "
            "were made in another way, these results say nothing about the model."
        )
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
