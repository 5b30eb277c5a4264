"""Adds the columns of another table, by patient or by sample."""

from pathlib import Path

import pandas as pd

from slidegate.cohorts.barcodes import parse_barcodes
from slidegate.cohorts.ids import USUAL_HEADERS
from slidegate.cohorts.tables import header_key, read_table
from slidegate.cohorts.values import UNKNOWN_KEYS, require_column, select, value_key
from slidegate.errors import InputError, listing
from slidegate.study.cohort import Join


def joined_cells(join: Join, path: Path, ids: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """Return the joined table's cells for each id, and the row that they come from."""
    headers = [join.column] if join.column else USUAL_HEADERS[f"{join.by}_id"]
    if not join.column and join.by == "patient":
        headers = [*headers, *USUAL_HEADERS["sample_id"]]
    table = read_table(path, expect=headers, sheet=join.table.sheet)
    table = table[select(table, join.keep)]
    keys = _join_keys(table[require_column(table, headers)], join)
    wanted = _join_keys(ids, join)
    relevant = keys.isin(wanted[wanted != ""])
    if not relevant.any():
        raise InputError(
            f"{path.name} shares no {join.by} with the cohort's table. It has {listing(keys, 2)}; "
            f"the cohort has {listing(filter(None, wanted), 2) or f'no {join.by} ids'}."
        )
    taken = [require_column(table, [name]) for name in join.take] or table.columns
    table, keys = table.loc[relevant, taken], keys[relevant]

    single = ~keys.duplicated()
    cells = table[single].set_axis(keys[single])
    for key, rows in table.groupby(keys[keys.duplicated(keep=False)]):
        cells.loc[key] = [_reconciled(rows[column]) for column in rows]
    numbers = pd.Series(table.index[single], index=keys[single])
    return (
        cells.reindex(wanted, fill_value="").set_axis(ids.index),
        numbers.reindex(wanted, fill_value=0).set_axis(ids.index),
    )


def clashing(cells: pd.DataFrame, added: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the columns of each table that the other has too."""
    shared = set(map(header_key, cells.columns)) & set(map(header_key, added.columns))
    own, other = ([c for c in table if header_key(c) in shared] for table in (cells, added))
    return own, other


def _join_keys(ids: pd.Series, join: Join) -> pd.Series:
    """TCGA barcodes are cut to the patient or the sample, whatever else they spell out."""
    cut = parse_barcodes(ids)[join.by]
    return cut.where(cut != "", ids.str.upper())


def _reconciled(cells: pd.Series) -> str:
    """Rows that conflict give a value in no vocabulary, which the audit reports if it is used."""
    known = {value_key(cell): (cell, row) for row, cell in cells.items()}
    claims = [claim for key, claim in known.items() if key not in UNKNOWN_KEYS]
    if len(claims) > 1:
        return " or ".join(f"{cell} (row {row})" for cell, row in claims)
    return str(claims[0][0]) if claims else ""
