"""Reads each task's class from a cohort's cells, and derives the tasks that have rules."""

import re
from itertools import chain

import pandas as pd

from slidegate.cohorts.rows import Rows
from slidegate.cohorts.tables import find_columns, header_key
from slidegate.cohorts.values import UNKNOWN_KEYS, require_column, value_key, value_keys
from slidegate.errors import InputError
from slidegate.study.cohort import Cohort
from slidegate.study.scheme import UNKNOWN, Coding, Scheme, Spellings, Task

NOT_IN_VOCABULARY = "?"
WHOLE_NUMBER = r"-?\d+"
READING_COLUMNS = [
    *["task", "column", "file", "row", "patient_id"],
    *["value", "key", "meaning", "assumes_gistic"],
]


def read_task(name: str, task: Task, cohort: Cohort, rows: Rows) -> pd.DataFrame:
    """Return a row per cell that holds the task, with its `meaning`: a class, "" or "?"."""
    readings = []
    for column in _columns_of(name, task, cohort, rows):
        coding, cohort_words = _coding_of(name, task, cohort, column)
        vocabulary = _vocabulary(name, task, coding, cohort_words)
        defines_numbers = any(
            re.fullmatch(WHOLE_NUMBER, value_key(w)) for w in chain(*cohort_words.values())
        )
        keys = value_keys(rows.cells[column])
        reading = rows.reading(name, column).assign(
            key=keys,
            meaning=keys.map(vocabulary).fillna(NOT_IN_VOCABULARY),
            assumes_gistic=task.gistic and not coding and not defines_numbers,
        )
        readings.append(reading[READING_COLUMNS])
    return pd.concat(readings) if readings else pd.DataFrame(columns=READING_COLUMNS, dtype=str)


def classes_from(readings: pd.DataFrame, task: Task, index: pd.Index) -> pd.Series:
    """Combine a task's columns into one class per slide, "" where it is unknown."""
    known = readings["meaning"].replace(NOT_IN_VOCABULARY, "")
    columns = [meanings for _, meanings in known.groupby(readings["column"])]
    # A column left wholly empty says nothing about the others.
    first, *others = [c for c in columns if c.any()] or [pd.Series("", index=index, dtype=str)]
    for other in others:
        shown = (first == task.any_column) | (other == task.any_column)
        first = first.where(first == other, "").mask(shown, task.any_column)
    return first.reindex(index, fill_value="")


def derive(name: str, scheme: Scheme, labels: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return a derived task's classes, and whether those that the table gave fit the rules."""
    columns = [*scheme.tasks[name].inputs, name]
    cases = list(labels[columns].itertuples(index=False, name=None))
    results = {}
    for case in set(cases):
        possible = scheme.outcomes(name, dict(zip(columns, case, strict=True)))
        given = case[-1]
        decided = min(possible) if len(possible) == 1 else ""
        results[case] = (given or decided, not given or given in possible)
    table = pd.DataFrame([results[case] for case in cases], index=labels.index)
    return table[0], table[1]


def patient_labels(labels: pd.DataFrame, tasks: list[str]) -> pd.DataFrame:
    """A row per patient, with the class that any of their slides gives."""
    known = labels[tasks].where(labels[tasks] != "")
    return known.groupby(labels["patient_id"]).first().fillna("")


def _columns_of(name: str, task: Task, cohort: Cohort, rows: Rows) -> list[str]:
    if name in cohort.columns:
        columns = [require_column(rows.cells, [header]) for header in cohort.columns[name]]
    elif task.rules:
        columns = []  # A "Diagnosis" column may follow any edition of the classification.
    else:
        stand_ins = [header for coding in task.codings.values() for header in coding.columns]
        named = find_columns(rows.cells, [name, *task.columns])
        columns = named or find_columns(rows.cells, stand_ins)
    file = rows.cells.attrs["file"]
    if not columns and name in cohort.values:
        raise InputError(
            f"The study gives `values` for '{name}', and {file} has no column known to hold it. "
            f"Name one with `columns: {{{name}: HEADER}}`."
        )
    return unambiguous(name, columns, rows, several=bool(task.any_column))


def unambiguous(name: str, columns: list[str], rows: Rows, *, several: bool = False) -> list[str]:
    """Return the columns that hold `name`, unless it is unclear which are meant."""
    file = rows.cells.attrs["file"]
    repeated = len(set(map(header_key, columns))) < len(columns)
    if len(columns) > 1 and (repeated or not several):
        raise InputError(
            f"{file}: the columns {' and '.join(map(repr, columns))} could each hold '{name}'. "
            f"Remove one, or choose with `columns: {{{name}: HEADER}}`."
        )
    for column in set(columns) & rows.clashes.keys():
        raise InputError(
            f"{file} and {rows.clashes[column]} both have '{column}'. Under the join's `take`, "
            "list the columns that are to come from the joined table."
        )
    return list(dict.fromkeys(columns))


def _coding_of(
    name: str, task: Task, cohort: Cohort, column: str
) -> tuple[Coding | None, Spellings]:
    """The coding that the cohort names or the header implies, and the cohort's own spellings."""
    header = header_key(column)
    for coding in task.codings.values():
        for text, reason in coding.refuses.items():
            if header_key(text) in header:
                raise InputError(f"The column '{column}' cannot give '{name}': {reason}.")
    declared = cohort.values.get(name, {})
    if isinstance(declared, str):
        return task.codings[declared], {}
    implied = (c for c in task.codings.values() if header in map(header_key, c.columns))
    return next(implied, None), declared


def _vocabulary(
    name: str, task: Task, coding: Coding | None, cohort_words: Spellings
) -> dict[str, str]:
    vocabulary = dict.fromkeys(UNKNOWN_KEYS, "")
    for spellings in (
        {class_name: [class_name] for class_name in task.classes},
        coding.values if coding else task.values,
        cohort_words,
    ):
        meanings: dict[str, str] = {}
        for meaning, words in spellings.items():
            for word in words:
                if meanings.setdefault(value_key(word), meaning) != meaning:
                    raise InputError(f"The values of '{name}' give '{word}' two meanings.")
        vocabulary |= {key: "" if m == UNKNOWN else m for key, m in meanings.items()}
    return vocabulary
