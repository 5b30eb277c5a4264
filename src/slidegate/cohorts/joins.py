"""Adds the columns of another table, by patient or by sample."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from slidegate.cohorts.barcodes import NORMAL_TISSUE, parse_barcodes
from slidegate.cohorts.ids import USUAL_HEADERS, damage_hint, damaged_ids, without_added_decimals
from slidegate.cohorts.tables import find_column, header_key, read_table
from slidegate.cohorts.values import reconciled, require_column, select
from slidegate.errors import InputError, listing
from slidegate.study.cohort import Join


class Joined(NamedTuple):
    cells: pd.DataFrame
    """The joined table's cells for each id."""
    rows: pd.Series
    """The row that they come from; 0 if there is none."""
    damaged_ids: pd.DataFrame


def joined_cells(join: Join, path: Path, ids: pd.Series) -> Joined:
    """Read the table to join, and look up each of the cohort's ids in it."""
    headers = [join.column] if join.column else USUAL_HEADERS[f"{join.by}_id"]
    if not join.column and join.by == "patient":
        headers = [*headers, *USUAL_HEADERS["sample_id"]]
    table = read_table(path, expect=headers, sheet=join.table.sheet)
    table = table[select(table, join.keep)]
    joined_ids = without_added_decimals(table[require_column(table, headers)])
    damaged = damaged_ids(table, joined_ids)
    keys = _join_keys(joined_ids, join)
    if join.by == "patient":
        keys = keys[~_is_normal_tissue(table, joined_ids)]
    wanted = _join_keys(ids, join)
    relevant = keys.isin(wanted[wanted != ""])
    if not relevant.any():
        raise InputError(
            f"{path.name} shares no {join.by} with the cohort's table. It has "
            f"{listing(keys, 2) or 'none'}; the cohort has "
            f"{listing(filter(None, wanted), 2) or f'no {join.by} ids'}."
            + damage_hint(joined_ids, ids)
        )
    taken = list(dict.fromkeys(require_column(table, [name]) for name in join.take))
    keys = keys[relevant]
    table = table.loc[keys.index, taken or table.columns]
    cells = _row_per_key(table, keys)
    numbers = pd.Series(table.index[~keys.duplicated()], index=cells.index)
    return Joined(
        cells.reindex(wanted, fill_value="").set_axis(ids.index),
        numbers.reindex(wanted, fill_value=0).set_axis(ids.index),
        damaged,
    )


def clashing(cells: pd.DataFrame, added: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the columns of each table that the other has too."""
    shared = set(map(header_key, cells.columns)) & set(map(header_key, added.columns))
    in_cells, in_added = ([c for c in table if header_key(c) in shared] for table in (cells, added))
    return in_cells, in_added


def _join_keys(ids: pd.Series, join: Join) -> pd.Series:
    """TCGA barcodes are cut to the patient or the sample, whatever else they spell out."""
    cut = parse_barcodes(ids)[join.by]
    return cut.where(cut != "", ids.str.upper())


def _is_normal_tissue(table: pd.DataFrame, ids: pd.Series) -> pd.Series:
    """A patient's blood or normal brain says nothing about their tumour."""
    column = find_column(table, USUAL_HEADERS["sample_id"])
    return parse_barcodes(table[column] if column else ids)["sample_type"].isin(NORMAL_TISSUE)


def _row_per_key(table: pd.DataFrame, keys: pd.Series) -> pd.DataFrame:
    groups = defaultdict(list)
    for key, number, row in zip(keys, table.index, table.to_numpy().tolist(), strict=True):
        groups[key].append((number, row))
    merged = [
        [reconciled((number, row[n]) for number, row in rows) for n in range(table.shape[1])]
        if len(rows) > 1
        else rows[0][1]
        for rows in groups.values()
    ]
    return pd.DataFrame(merged, index=list(groups), columns=table.columns, dtype=str)
