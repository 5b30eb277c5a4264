"""Compares cells by what they say, whatever their spelling."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from slidegate.cohorts.tables import find_column
from slidegate.errors import InputError, suggest
from slidegate.study.cohort import Where

_NUMBER = re.compile(r"([+-]?)(\d+)(?:[.,]0{1,2}|\.0+)?(?:e\+00)?")
_CONFLICT = r"\(row \d+\) or "
_TYPOGRAPHY = str.maketrans("−–—\u2010\u2011\u2019", "-----'")


@lru_cache(maxsize=4096)
def value_key(text: str) -> str:
    """Make "Wild-type" equal "wildtype", and "-2.0" equal "-2". Signs are kept."""
    text = text.translate(_TYPOGRAPHY).casefold().strip()
    if number := _NUMBER.fullmatch(text):
        return number[1].strip("+") + number[2]
    return re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])|(?<=[^\W\d])[\s_-]+(?=\w)|[\[\]]", "", text)


def value_keys(cells: pd.Series) -> pd.Series:
    return cells.map({cell: value_key(cell) for cell in cells.unique()}).astype(str)


UNKNOWN_KEYS = frozenset(
    value_key(word)
    for word in [
        *[
            "",
            "?",
            "NA",
            "N/A",
            "#N/A",
            "NaN",
            "null",
            "ND",
            "n.d.",
            "n.a.",
            "NP",
            "NOS",
            "unknown",
            "missing",
        ],
        *["equivocal", "indeterminate", "inconclusive", "pending", "failed", "untested"],
        *["not tested", "not done", "not performed", "not available", "not applicable"],
        *["not assessed", "not evaluated", "not profiled", "not reported"],
        *["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"],
    ]
)


def known(cells: pd.Series) -> pd.Series:
    """Empty the cells that say "unknown" in some way."""
    return cells.mask(value_keys(cells).isin(UNKNOWN_KEYS), "")


def reconciled(cells: Iterable[tuple[int, str]]) -> str:
    """Merge the cells of several numbered rows. If they conflict, return text that lists them."""
    by_key = {value_key(cell): (cell, row) for row, cell in cells}
    claims = [claim for key, claim in by_key.items() if key not in UNKNOWN_KEYS]
    if len(claims) > 1:
        return " or ".join(f"{cell} (row {row})" for cell, row in claims)
    return claims[0][0] if claims else ""


def without_conflicts(cells: pd.Series) -> pd.Series:
    """Return the cells, unless `reconciled` left a conflict in one."""
    for cell in cells[cells.str.contains(_CONFLICT)]:
        raise InputError(
            f"A joined table has rows that disagree on '{cells.name}': {cell}. Choose among them "
            "with the join's `keep`, or join `by: sample`."
        )
    return cells


def require_column(table: pd.DataFrame, names: Iterable[str]) -> str:
    """Return the column with the first of these names, or raise an error that suggests one."""
    wanted = list(names)
    if (column := find_column(table, wanted)) is None:
        hint = suggest(wanted[0], table.columns)
        raise InputError(f"{table.attrs['file']} has no column '{wanted[0]}'. {hint}")
    return column


def select(table: pd.DataFrame, where: Where) -> pd.Series:
    """Return whether each row has, in every named column, one of its listed values."""
    chosen = pd.Series(True, index=table.index)
    for name, values in where.items():
        chosen &= _keys_under(table, name).isin([value_key(value) for value in values])
    return chosen


def absent_values(table: pd.DataFrame, where: Where) -> list[str]:
    """Return the listed values that no row has."""
    present = {name: set(_keys_under(table, name).unique()) for name in where}
    return [
        v for name, values in where.items() for v in values if value_key(v) not in present[name]
    ]


def _keys_under(table: pd.DataFrame, name: str) -> pd.Series:
    return value_keys(without_conflicts(table[require_column(table, [name])]))
