"""Puts a study's cohorts together: their slides, labels and attributes."""

from dataclasses import dataclass, field, replace

import pandas as pd

from slidegate.cohorts.findings import Decision
from slidegate.cohorts.labels import classes_from, derive, read_task
from slidegate.cohorts.masks import MaskEffect, contradicted, mask_effects
from slidegate.cohorts.scores import MEASURE_COLUMNS, TOTAL_COLUMNS, read_measures, totals
from slidegate.cohorts.selection import Selection, select_rows
from slidegate.cohorts.tables import find_column
from slidegate.cohorts.values import known, require_column, value_key, value_keys
from slidegate.study.schema import Study, stratum_column
from slidegate.study.scheme import Scheme
from slidegate.study.workspace import Workspace

_IDS = ["cohort", "patient_id", "slide_id"]


@dataclass(frozen=True)
class Assembly:
    """All cohorts together. `slides`, `labels` and `attributes` share an index."""

    slides: pd.DataFrame
    labels: pd.DataFrame
    attributes: pd.DataFrame
    readings: pd.DataFrame
    """A row per unmasked cell that holds a task."""
    measures: pd.DataFrame
    """A row per unmasked cell that holds a task's score, or a factor of it."""
    totals: pd.DataFrame
    """A row per slide and scored task, with what its numbers amount to."""
    strays: pd.DataFrame
    """A row per slide file, with whether any table lists it."""
    decisions: list[Decision]
    listed: dict[str, pd.Series]
    """For each cohort: the patient of every row of its table, before any was left out."""
    damaged_ids: pd.DataFrame
    """A row per cell with an id that a spreadsheet has changed."""
    mask_effects: list[MaskEffect]

    @property
    def matches(self) -> pd.DataFrame:
        """A table for users: the files that match each row, then the files that match no row."""
        rows = self.slides[["cohort", "file", "row", "patient_id", "slide_id"]].astype(str)
        rows["path"] = [" or ".join(paths) for paths in self.slides["candidates"]]
        unlisted = self.strays.loc[~self.strays["listed"], ["cohort", "path"]]
        return pd.concat([rows, unlisted]).fillna("")


@dataclass(frozen=True)
class _Evidence:
    """The cells from which labels were read, as the cohorts add them."""

    readings: list[pd.DataFrame] = field(default_factory=list)
    measures: list[pd.DataFrame] = field(default_factory=list)
    totals: list[pd.DataFrame] = field(default_factory=list)


def select_slides(study: Study, workspace: Workspace, files: pd.DataFrame) -> pd.DataFrame:
    """Return cohort, ids and path of the slides that count, without reading any label."""
    return pd.concat([selection.slides for selection in _selections(study, workspace, files)])


def assemble(study: Study, workspace: Workspace, files: pd.DataFrame) -> Assembly:
    """Read every cohort's tables, match their rows to `files`, and work out the labels."""
    selections = _selections(study, workspace, files)
    slides, labels, strata = [], [], []
    evidence, effects = _Evidence(), []
    for selection in selections:
        classes, fits_rules = _labelled(selection, study.labels, evidence)
        slides.append(selection.slides.assign(fits_rules=fits_rules))
        labels.append(classes)
        strata.append(_strata(selection, study))
        effects += _mask_effects(selection, study.labels, classes)

    order = pd.concat(slides, ignore_index=True).sort_values(_IDS).index

    def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables).iloc[order].reset_index(drop=True)

    ordered = stacked(slides)
    return Assembly(
        slides=ordered,
        labels=ordered[_IDS].join(stacked(labels)),
        attributes=ordered[[*_IDS, "mpp"]].join(stacked(strata).apply(_spelt_one_way)),
        readings=pd.concat(evidence.readings, ignore_index=True),
        measures=_joined(evidence.measures, MEASURE_COLUMNS),
        totals=_joined(evidence.totals, TOTAL_COLUMNS),
        strays=_strays(selections, files),
        decisions=[decision for selection in selections for decision in selection.decisions],
        listed={s.name: s.listed.slides.drop_duplicates("row")["patient_id"] for s in selections},
        damaged_ids=pd.concat([s.damaged_ids for s in selections], ignore_index=True),
        mask_effects=effects,
    )


def _selections(study: Study, workspace: Workspace, files: pd.DataFrame) -> list[Selection]:
    return [select_rows(name, cohort, workspace, files) for name, cohort in study.cohorts.items()]


def _labelled(
    selection: Selection, scheme: Scheme, evidence: _Evidence
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the classes, and whether each row fits the rules."""
    rows, index = selection.rows, selection.rows.slides.index
    masked = dict.fromkeys(scheme.tasks, pd.Series(False, index=index))
    for mask, picked in selection.masks:
        masked[mask.task] = masked[mask.task] | picked

    def unmasked(name: str, cells: pd.DataFrame) -> pd.DataFrame:
        return cells[~cells.index.isin(index[masked[name]])].assign(cohort=selection.name)

    labels, fits_rules = pd.DataFrame(index=index), pd.Series(True, index=index)
    for name, task in scheme.tasks.items():
        evidence.readings.append(unmasked(name, read_task(name, task, selection.cohort, rows)))
        labels[name] = given = classes_from(evidence.readings[-1], task, index)
        if task.score:
            measures = unmasked(name, read_measures(name, task.score, selection.cohort, rows))
            evidence.measures.append(measures)
            evidence.totals.append(totals(name, task, measures, given, rows))
            labels[name] = given.where(given != "", evidence.totals[-1]["scored"])
    for name in (name for name, task in scheme.tasks.items() if task.rules):
        derived, fits = derive(name, scheme, labels)
        labels[name] = derived.mask(masked[name], "")
        fits_rules &= fits
    return labels, fits_rules


def _mask_effects(selection: Selection, scheme: Scheme, labels: pd.DataFrame) -> list[MaskEffect]:
    """Compare the labels with what they would be without the masks that pick some of the rows."""
    whole = [(mask, picked) for mask, picked in selection.masks if not mask.where]
    if len(whole) == len(selection.masks):
        return []
    evidence = _Evidence()
    unmasked, fits_rules = _labelled(replace(selection, masks=whole), scheme, evidence)
    fits = [fits_rules, *(t["product_agrees"] & t["class_agrees"] for t in evidence.totals)]
    patients = selection.rows.slides["patient_id"]
    sound = ~contradicted(unmasked, pd.concat(fits, axis=1).all(axis=1), patients, scheme)
    read = pd.concat(cells[["task", "column"]] for cells in evidence.readings + evidence.measures)
    return mask_effects(selection, scheme, unmasked[sound], labels[sound], read.drop_duplicates())


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    return pd.concat(filled or [pd.DataFrame(columns=["cohort", *columns])], ignore_index=True)


def _strata(selection: Selection, study: Study) -> pd.DataFrame:
    table = selection.rows.searchable
    required = {rule.within for rule in study.gate if rule.cohort == selection.name}
    strata = pd.DataFrame(index=table.index)
    for name in study.table_columns:
        column = (require_column if name in required else find_column)(table, [name])
        strata[stratum_column(name)] = known(table[column]) if column else ""
    return strata


def _spelt_one_way(cells: pd.Series) -> pd.Series:
    """Give each value one spelling in all cohorts, or "Duke" and "DUKE" would be two hospitals."""
    spelling = {value_key(cell): cell for cell in sorted(cells.unique(), reverse=True)}
    return value_keys(cells).map(spelling)


def _strays(selections: list[Selection], files: pd.DataFrame) -> pd.DataFrame:
    folder = {s.name: s.cohort.location.rstrip("/") for s in selections}
    claimed = {
        (folder[selection.name], path)
        for selection in selections
        for paths in selection.listed.slides["candidates"]
        for path in paths
    }
    found = files.assign(folder=files["cohort"].map(folder)).drop_duplicates(["folder", "path"])
    keys = zip(found["folder"], found["path"], strict=True)
    return found.assign(listed=pd.Series([key in claimed for key in keys], found.index, bool))
