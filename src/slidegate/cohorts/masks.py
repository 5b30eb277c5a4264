"""Finds masks that pick rows by their label, and so take a whole class out of a cohort."""

from dataclasses import dataclass

import pandas as pd

from slidegate.cohorts.selection import Selection
from slidegate.cohorts.values import known, require_column
from slidegate.study.cohort import Mask
from slidegate.study.rules import MIN_PATIENTS
from slidegate.study.scheme import Scheme

# A class counts as gone even if a stray patient or two slip through the mask.
_SHARE_LEFT_OF_A_LOST_CLASS = 0.1


@dataclass(frozen=True)
class MaskEffect:
    """Masks that leave a cohort with some classes of a task, and without others."""

    cohort: str
    task: str
    masks: list[Mask]
    lost: dict[str, int]
    """How many patients are masked in each class that is gone."""
    left: list[str]


def contradicted(
    labels: pd.DataFrame, fits: pd.Series, patients: pd.Series, scheme: Scheme
) -> pd.Series:
    """Return whether each row is of a patient whose labels conflict, and so may be masked."""
    by_patient = labels.where(labels != "").groupby(patients)
    faulty = ~fits | (by_patient.transform("nunique") > 1).any(axis=1)
    of_patient = by_patient.transform("first")
    for combination in scheme.impossible:
        faulty |= (of_patient[list(combination)] == pd.Series(combination)).all(axis=1)
    return patients.isin(patients[faulty])


def mask_effects(
    selection: Selection,
    scheme: Scheme,
    before: pd.DataFrame,
    after: pd.DataFrame,
    columns: pd.DataFrame,
) -> list[MaskEffect]:
    """Return the tasks that lose a class between the labels `before` and `after` masking.

    `columns` has a row for each `task` and a `column` from which it is read.
    """
    patients = selection.rows.slides.loc[before.index, "patient_id"]
    still_labelled = {name for name in scheme.tasks if (after[name] != "").any()}
    effects: dict[str, MaskEffect] = {}
    for name, task in sorted(scheme.learnt.items(), key=lambda item: bool(item[1].rules)):
        had, has = (patients.groupby(labels[name]).nunique() for labels in (before, after))
        had = had.drop("", errors="ignore")
        has = has.reindex(had.index, fill_value=0)
        is_lost = has <= _SHARE_LEFT_OF_A_LOST_CLASS * had
        if is_lost.all() or not is_lost.any() or effects.keys() & set(task.inputs):
            continue
        masked = before.index[before[name].isin(had.index[is_lost]) & (after[name] == "")]
        masks = [
            mask
            for mask, picked in selection.masks
            if mask.task in {name, *task.inputs} & still_labelled and picked[masked].any()
        ]
        # A list of ids, or a column that the study does not read, can stand for the value too.
        taken = had - has
        only_those = taken[is_lost].sum() >= MIN_PATIENTS and not taken[~is_lost].any()
        if not (only_those and any(mask.task == name for mask in masks)):
            related = columns.loc[columns["task"].isin(_related_tasks(name, scheme)), "column"]
            masks = [mask for mask in masks if _picks_by(mask, list(related), selection)]
        if masks:
            lost, left = taken[is_lost].to_dict(), list(had.index[~is_lost])
            effects[name] = MaskEffect(selection.name, name, masks, lost, left)
    return list(effects.values())


def _related_tasks(name: str, scheme: Scheme) -> list[str]:
    derived = [other for other, task in scheme.tasks.items() if name in task.inputs]
    return [name, *scheme.tasks[name].inputs, *derived]


def _picks_by(mask: Mask, columns: list[str], selection: Selection) -> bool:
    """Compare cells and not headers, because `grade` can stand for a column named otherwise."""
    table, cells = selection.rows.searchable, selection.rows.cells
    named = [known(table[require_column(table, [header])]) for header in mask.where]
    return any(known(cells[column]).equals(other) for column in columns for other in named)
