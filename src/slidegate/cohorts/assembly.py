"""Applies a study's choices to its tables: which rows count, and what their labels are."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from slidegate.cohorts.findings import Decision
from slidegate.cohorts.labels import classes_from, derive, read_task
from slidegate.cohorts.rows import Rows, read_rows
from slidegate.cohorts.values import UNKNOWN_KEYS, require_column, select, value_key, value_keys
from slidegate.errors import InputError, listing
from slidegate.study.cohort import Where
from slidegate.study.schema import Study, stratum_column
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class Assembly:
    """All cohorts together. `slides`, `labels` and `attributes` share an index."""

    slides: pd.DataFrame
    labels: pd.DataFrame
    attributes: pd.DataFrame
    readings: pd.DataFrame
    """A row per unmasked cell that holds a task."""
    strays: pd.DataFrame
    """A row per slide file, with whether any table lists it."""
    decisions: list[Decision]
    listed: dict[str, pd.Series]
    """For each cohort: the patient of every row, before any was left out."""


@dataclass(frozen=True)
class _Selection:
    cohort: str
    rows: Rows
    listed: pd.Series
    claimed: set[str]
    decisions: list[Decision]


def select_slides(study: Study, workspace: Workspace, files: pd.DataFrame) -> pd.DataFrame:
    """Return cohort, ids and path of the slides that count, without reading any label."""
    return pd.concat([_identified(s, study) for s in _selections(study, workspace, files)])


def assemble(study: Study, workspace: Workspace, files: pd.DataFrame) -> Assembly:
    selections = list(_selections(study, workspace, files))
    slides, labels, attributes, readings, decisions = [], [], [], [], []
    for selection in selections:
        identified = _identified(selection, study)
        classes, fits_rules, cells, masks = _labelled(selection, study)
        slides.append(identified.assign(fits_rules=fits_rules))
        labels.append(identified[["cohort", "patient_id", "slide_id"]].join(classes))
        attributes.append(_attributes(identified, selection, study))
        readings.append(cells.assign(cohort=selection.cohort))
        decisions += selection.decisions + masks

    location = {name: cohort.location.rstrip("/") for name, cohort in study.cohorts.items()}
    claimed = {(location[s.cohort], path) for s in selections for path in s.claimed}
    strays = files.assign(folder=files["cohort"].map(location)).drop_duplicates(["folder", "path"])
    strays["listed"] = [
        key in claimed for key in zip(strays["folder"], strays["path"], strict=True)
    ]

    order = pd.concat(slides, ignore_index=True).sort_values(["cohort", "patient_id", "slide_id"])
    tables = (pd.concat(t, ignore_index=True).loc[order.index] for t in (labels, attributes))
    return Assembly(
        order.reset_index(drop=True),
        *(table.reset_index(drop=True) for table in tables),
        readings=pd.concat(readings, ignore_index=True),  # type: ignore[misc]
        strays=strays,
        decisions=decisions,
        listed={selection.cohort: selection.listed for selection in selections},
    )


def _selections(study: Study, workspace: Workspace, files: pd.DataFrame) -> Iterator[_Selection]:
    for name, cohort in study.cohorts.items():
        tables = {part: workspace.table_copy(name, part, t) for part, t in cohort.tables.items()}
        rows = read_rows(cohort, tables, list(files.loc[files["cohort"] == name, "path"]))
        claimed = {path for paths in rows.slides["candidates"] for path in paths}
        listed, decisions = rows.slides["patient_id"], []
        if cohort.keep:
            kept = select(rows.searchable, cohort.keep)
            decisions.append(_decision(name, "keep only", cohort.keep, "", rows.slides[kept]))
            rows = rows.only(kept)
        for exclusion in cohort.exclude:
            hit = select(rows.searchable, exclusion.where)
            left_out = rows.slides[hit]
            decisions.append(
                _decision(name, "exclude", exclusion.where, exclusion.reason, left_out)
            )
            rows = rows.only(~hit)
        if rows.slides.empty:
            raise InputError(f"Cohort '{name}' has no rows left after `keep` and `exclude`.")
        yield _Selection(name, rows, listed, claimed, decisions)


def _identified(selection: _Selection, study: Study) -> pd.DataFrame:
    slides, prefix = selection.rows.slides, study.cohorts[selection.cohort].id_prefix
    unknown = value_keys(slides["patient_id"]).isin(UNKNOWN_KEYS)
    return slides.assign(
        cohort=selection.cohort,
        patient_id=(prefix + slides["patient_id"]).mask(unknown, ""),
        slide_id=(prefix + slides["slide_id"]).mask(slides["slide_id"] == "", ""),
    )


def _labelled(
    selection: _Selection, study: Study
) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, list[Decision]]:
    cohort, rows, tasks = study.cohorts[selection.cohort], selection.rows, study.labels.tasks
    index = rows.slides.index
    masked = pd.DataFrame(False, index=index, columns=list(tasks))
    decisions = []
    for mask in cohort.mask:
        hit = select(rows.searchable, mask.where)
        masked[mask.task] |= hit
        action, slides = f"mask {mask.task}", rows.slides[hit]
        decisions.append(_decision(selection.cohort, action, mask.where, mask.reason, slides))

    labels, readings, fits_rules = pd.DataFrame(index=index), [], pd.Series(True, index=index)
    for name, task in tasks.items():
        cells = read_task(name, task, cohort, rows)
        readings.append(cells[~cells.index.isin(index[masked[name]])])
        labels[name] = classes_from(readings[-1], task, index)
    for name in (name for name, task in tasks.items() if task.rules):
        derived, fits = derive(name, study.labels, labels)
        labels[name] = derived.mask(masked[name], "")
        fits_rules &= fits
    return labels, fits_rules, pd.concat(readings), decisions


def _attributes(slides: pd.DataFrame, selection: _Selection, study: Study) -> pd.DataFrame:
    """Ids, pixel size and strata. A stratum takes one spelling, whichever rows use several."""
    searchable = selection.rows.searchable
    required = {rule.within for rule in study.gate if rule.cohort == selection.cohort}
    attributes = slides[["cohort", "patient_id", "slide_id", "mpp"]].copy()
    for name in study.table_columns:
        try:
            cells = searchable[require_column(searchable, [name])]
        except InputError:
            if name in required:
                raise
            cells = pd.Series("", index=slides.index, dtype=str)
        spelling = {value_key(cell): cell for cell in sorted(cells.unique(), reverse=True)}
        attributes[stratum_column(name)] = value_keys(cells).map(
            spelling | dict.fromkeys(UNKNOWN_KEYS, "")
        )
    return attributes


def _decision(cohort: str, action: str, where: Where, reason: str, hit: pd.DataFrame) -> Decision:
    return Decision(
        cohort=cohort,
        action=action,
        where=" and ".join(f"{name} is {listing(values, 8)}" for name, values in where.items()),
        reason=reason,
        slides=len(hit),
        patients=hit["patient_id"].nunique(),
    )
