"""Compares cells by what they say, whatever their spelling."""

import re
from collections.abc import Iterable

import pandas as pd

from slidegate.cohorts.tables import find_column
from slidegate.errors import InputError, suggest
from slidegate.study.cohort import Where

_NUMBER = re.compile(r"([+-]?)(\d+)(?:[.,]0{1,2}|\.0+)?")
_DASHES = str.maketrans("−–—‑", "----")


def value_key(text: str) -> str:
    """Make "Wild-type" equal "wildtype", and "-2.0" equal "-2". Signs are kept."""
    text = text.translate(_DASHES).casefold().strip()
    if number := _NUMBER.fullmatch(text):
        return number[1].strip("+") + number[2]
    return re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])|(?<=[^\W\d])[\s_-]+(?=\w)|[\[\]]", "", text)


def value_keys(cells: pd.Series) -> pd.Series:
    return cells.map({cell: value_key(cell) for cell in cells.unique()}).astype(str)


UNKNOWN_KEYS = frozenset(
    value_key(word)
    for word in [
        *["", "?", "NA", "N/A", "#N/A", "NaN", "null", "ND", "NP", "NOS", "unknown", "missing"],
        *["equivocal", "indeterminate", "inconclusive", "pending", "failed", "untested"],
        *["not tested", "not done", "not performed", "not available", "not applicable"],
        *["not assessed", "not evaluated", "not profiled", "not reported"],
    ]
)


def require_column(table: pd.DataFrame, names: Iterable[str]) -> str:
    wanted = list(names)
    if (column := find_column(table, wanted)) is None:
        hint = suggest(wanted[0], table.columns)
        raise InputError(f"{table.attrs['file']} has no column '{wanted[0]}'. {hint}")
    return column


def select(table: pd.DataFrame, where: Where) -> pd.Series:
    """Return whether each row has, in every named column, one of its listed values."""
    chosen = pd.Series(True, index=table.index)
    for name, values in where.items():
        cells = table[require_column(table, [name])]
        chosen &= value_keys(cells).isin([value_key(value) for value in values])
    return chosen
