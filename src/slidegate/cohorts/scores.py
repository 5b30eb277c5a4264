"""Reads a task that is scored, as LMP1 is: its factors, their product, and the class that gives."""

import math
import re

import numpy as np
import pandas as pd

from slidegate.cohorts.labels import unambiguous
from slidegate.cohorts.rows import Rows
from slidegate.cohorts.tables import find_columns
from slidegate.cohorts.values import UNKNOWN_KEYS, require_column, value_key
from slidegate.errors import InputError
from slidegate.study.cohort import Cohort
from slidegate.study.scheme import SCORE, Measure, Score, Task

MEASURE_COLUMNS = [
    *["task", "column", "file", "row", "patient_id", "value"],
    *["measure", "number", "most", "readable", "in_range", "is_share"],
]
TOTAL_COLUMNS = [
    *["task", "file", "row", "patient_id", "given", "scored", "stated", "product"],
    *["product_agrees", "class_agrees"],
]
# A table rounds its score to a whole number.
_ROUNDING = 0.5
# Three digits after a comma could be thousands.
_NUMBER = re.compile(r"(-?\d+(?:\.\d+|,(?!\d{3}\b)\d+)?)\s*([%+]?)")
_ENOUGH_TO_SHOW_A_SCALE = 10


def read_measures(name: str, score: Score, cohort: Cohort, rows: Rows) -> pd.DataFrame:
    """Return a row per cell that holds the score or one of its factors, with its `number`."""
    readings = []
    for part, measure in score.measures.items():
        if (column := _column_of(f"{name}_{part}", measure, cohort, rows)) is None:
            continue
        cells = rows.cells[column]
        parsed = {cell: _parsed(cell, measure) for cell in cells.unique()}
        numbers = cells.map(parsed).astype(float)
        reading = rows.reading(name, column).assign(
            measure=part,
            number=numbers,
            most=measure.most,
            readable=numbers.notna() | cells.map(value_key).isin(UNKNOWN_KEYS),
            in_range=~((numbers < 0) | (numbers > measure.most)),
            is_share=_are_shares(numbers[~cells.str.contains("%")], measure),
        )
        readings.append(reading[MEASURE_COLUMNS])
    return pd.concat(readings) if readings else pd.DataFrame(columns=MEASURE_COLUMNS)


def totals(
    name: str, task: Task, measures: pd.DataFrame, given: pd.Series, rows: Rows
) -> pd.DataFrame:
    """Return a row per slide: the class that its numbers decide, if any, and whether all agree."""
    assert task.score is not None
    numbers = measures[measures["in_range"].astype(bool)].pivot(columns="measure", values="number")
    numbers = numbers.reindex(index=given.index, columns=list(task.score.measures)).astype(float)
    stated, factors = numbers[SCORE], numbers.drop(columns=SCORE)
    _require_every_factor(name, task.score, measures, given)

    # An unknown factor leaves a range, which may still lie within one class.
    mosts = {part: factor.most for part, factor in task.score.factors.items()}
    low = factors.fillna(0).prod(axis=1) * bool(mosts)
    high = factors.fillna(mosts).prod(axis=1) if mosts else low + task.score.most
    ends = [np.searchsorted(task.score.cuts, stated.fillna(end), "right") for end in (low, high)]
    classes = np.array(task.classes)
    scored = pd.Series(np.where(ends[0] == ends[1], classes[ends[0]], ""), given.index, str)
    return rows.slides.assign(
        task=name,
        given=given,
        scored=scored,
        stated=stated,
        product=[f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in zip(low, high, strict=True)],
        product_agrees=~((stated < low - _ROUNDING) | (stated > high + _ROUNDING)),
        class_agrees=(given == "") | (scored == "") | (given == scored),
    )[TOTAL_COLUMNS]


def _are_shares(numbers: pd.Series, measure: Measure) -> pd.Series:
    """Flag numbers on too small a scale, such as 0.8 for 80%: all would read as negative."""
    positive = numbers[numbers > 0]
    all_small = len(positive) >= _ENOUGH_TO_SHOW_A_SCALE and positive.max() <= measure.most / 20
    return ((positive < 1) | all_small) & (measure.most >= 100)


def _require_every_factor(
    name: str, score: Score, measures: pd.DataFrame, given: pd.Series
) -> None:
    """One factor alone decides only the low scores, which would leave a cohort of negatives."""
    numbered = measures[measures["number"].notna()]
    found = set(numbered["measure"])
    if SCORE not in found and (given[numbered.index] == "").any():
        for part in score.factors.keys() - found:
            raise InputError(
                f"{measures['file'].iloc[0]} gives the {min(found)} of '{name}', but not its "
                f"{part}. Name that column with `columns: {{{name}_{part}: HEADER}}`."
            )


def _column_of(key: str, measure: Measure, cohort: Cohort, rows: Rows) -> str | None:
    if key in cohort.columns:
        columns = [require_column(rows.cells, cohort.columns[key])]
    else:
        columns = find_columns(rows.cells, [key, *measure.columns])
    return next(iter(unambiguous(key, columns, rows)), None)


def _parsed(cell: str, measure: Measure) -> float:
    words = {value_key(word): number for word, number in measure.words.items()}
    if value_key(cell) in words:
        return words[value_key(cell)]
    found = _NUMBER.fullmatch(cell.strip().replace("−", "-"))
    # "2+" is how an intensity is written, but "90+" is no number.
    if not found or found[2] not in {"", "%" if measure.most == 100 else "+" * (measure.most < 10)}:
        return math.nan
    return float(found[1].replace(",", "."))
