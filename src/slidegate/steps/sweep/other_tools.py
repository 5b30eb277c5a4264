"""Another tool's predictions, as one more row of the comparison."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from slidegate.cohorts.ids import read_with_ids
from slidegate.cohorts.lookup import rows_for
from slidegate.cohorts.tables import find_column
from slidegate.cohorts.values import known
from slidegate.errors import InputError, listing
from slidegate.evaluation.comparison import Scores
from slidegate.evaluation.metrics import Floats
from slidegate.evaluation.predictions import Decider, per_patient
from slidegate.steps.context import Context
from slidegate.steps.sweep.ensembles import labelled_slides
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ROUNDING = 0.02


def others_scores(ours: Mapping[str, Scores], context: Context) -> dict[str, dict[str, Scores]]:
    """For each table under `predictions` and each cohort: its scores on the slides of `ours`."""
    scores: dict[str, dict[str, Scores]] = {}
    for name in context.study.predictions:
        answers, decider = read_predictions(name, context.study, context.workspace)
        for cohort, scored in ours.items():
            facts = scored.slides.filter(regex="^(cohort$|patient_id$|slide_id$|true_|stratum_)")
            if len(slides := facts.join(answers, on="slide_id", how="inner")):
                own = Scores(slides, per_patient(slides, decider), decider)
                some, everyone = len(own.patients), len(scored.patients)
                row = name + f" ({some:,} of {everyone:,} patients)" * (some < everyone)
                scores.setdefault(row, {})[cohort] = own
    return scores


def read_predictions(name: str, study: Study, workspace: Workspace) -> tuple[pd.DataFrame, Decider]:
    """Return the classes and probabilities by slide id. The most probable class is the answer."""
    table = study.predictions[name]
    cells = read_with_ids(workspace.other_table(f"predictions.{name}", table), table.sheet, {})
    found = {
        task: chances
        for task, spec in study.labels.learnt.items()
        if (chances := _probabilities(cells, task, spec.classes)) is not None
    }
    if not found:
        task, spec = next(iter(study.labels.learnt.items()))
        headers = ", ".join(f"{task}_{name}" for name in spec.classes)
        raise InputError(f"{table.path} has no probabilities. Name their columns as in {headers}.")
    decider = Decider(
        scheme=study.labels, thresholds={task: [1.0] * c.shape[1] for task, c in found.items()}
    )
    is_whole = np.isfinite(np.hstack(list(found.values()))).all(axis=1)
    answers = decider.table({t: c[is_whole] for t, c in found.items()}, cells.index[is_whole])
    pairs = rows_for(cells[is_whole], labelled_slides(study, workspace), study)
    if pairs.empty:
        raise InputError(f"{table.path} has a prediction for none of the study's patients.")
    if len(twice := pairs.loc[pairs["slide_id"].duplicated(), "id"]):
        raise InputError(f"{table.path} has several rows for {listing(twice.unique())}. Keep one.")
    return answers.loc[pairs["row"]].set_axis(pairs["slide_id"]), decider


def _probabilities(cells: pd.DataFrame, task: str, classes: list[str]) -> Floats | None:
    """Of two classes, either one's column will do."""
    columns = [find_column(cells, [f"{task}_{name}"]) for name in classes]
    if not any(columns):
        return None
    file = cells.attrs["file"]
    if not all(columns) and len(classes) > 2:
        raise InputError(f"{file} lacks the column {task}_{classes[columns.index(None)]}.")
    texts = cells[list(filter(None, columns))].apply(known)
    numbers = texts.apply(lambda c: pd.to_numeric(c.str.replace(",", "."), errors="coerce"))
    if len(
        wrong := cells.index[
            ((texts != "") & ~numbers.apply(lambda c: c.between(0, 1))).any(axis=1)
        ]
    ):
        raise InputError(f"{file}, row {listing(wrong)}: '{task}' needs numbers from 0 to 1.")
    chances: Floats = numbers.to_numpy(dtype=float)
    if not all(columns):
        chances = np.insert(chances, columns.index(None), 1 - chances[:, 0], axis=1)
    if len(wrong := cells.index[abs(chances.sum(axis=1) - 1) > _ROUNDING]):
        raise InputError(f"{file}, row {listing(wrong)}: the classes of '{task}' must add up to 1.")
    return chances
