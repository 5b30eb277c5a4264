"""Turns a cohort's tables and file names into one row per slide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from slidegate.cohorts.barcodes import HOSPITALS, canonical_ids, parse_barcodes
from slidegate.cohorts.ids import (
    Headers,
    damage_hint,
    damaged_ids,
    patient_ids,
    read_with_ids,
    standard_column,
)
from slidegate.cohorts.joins import clashing, joined_cells
from slidegate.cohorts.matching import files_by_name, files_by_pattern, slide_ids
from slidegate.cohorts.tables import find_columns
from slidegate.cohorts.values import known, require_column, without_conflicts
from slidegate.errors import InputError, listing
from slidegate.study.cohort import PLACEHOLDER, Cohort, Match


@dataclass(frozen=True)
class Rows:
    """Two tables with one index: what the user wrote, and what we make of its ids."""

    cells: pd.DataFrame
    slides: pd.DataFrame
    origins: Mapping[str, tuple[str, pd.Series]] = field(default_factory=dict)
    """For a joined column: its file and row numbers."""
    clashes: Mapping[str, str] = field(default_factory=dict)
    """Columns of the main table that a joined file has too."""
    damaged_ids: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Ids that a spreadsheet may have changed, with whether they are in the `main` table."""

    @cached_property
    def searchable(self) -> pd.DataFrame:
        """The columns that `keep`, `where` and `strata` can name."""
        ours = ["patient_id", "slide_id", "hospital", "grade"]
        ours += [name for name in ("site", "sample_type") if not find_columns(self.cells, [name])]
        return self.cells.drop(columns=find_columns(self.cells, ours)).assign(**self.slides[ours])

    def reading(self, task: str, column: str) -> pd.DataFrame:
        """The slides, each with its cell of this column and the file and row that hold it."""
        file, row = self.origins.get(column, (self.slides["file"], self.slides["row"]))
        cells = self.cells[column]
        return self.slides.assign(task=task, column=column, file=file, row=row, value=cells)

    def only(self, chosen: pd.Series) -> Self:
        return replace(self, cells=self.cells[chosen], slides=self.slides[chosen])


def read_rows(cohort: Cohort, tables: Mapping[str, Path], paths: Sequence[str]) -> Rows:
    """Read a cohort's tables, and match their rows to the slide files at `paths`."""
    cells = read_with_ids(tables["main"], cohort.table.sheet, cohort.columns)
    if cells.empty:
        raise InputError(f"{cells.attrs['file']} has a header and no rows.")
    mapping = None
    if cohort.match and cohort.match.table:
        mapping = read_with_ids(tables["match"], cohort.match.table.sheet, cohort.columns)
    slides = _matched(cells, mapping, cohort, paths)
    damaged = _damaged_ids(cells, mapping, slides, cohort)
    cells = cells.loc[slides.index].reset_index(drop=True)
    slides = slides.rename_axis("row").reset_index()
    slides["slide_id"] = canonical_ids(slide_ids(slides["name"], slides["patient_id"]))
    slides = _with_barcodes(slides, standard_column(cells, "sample_id", cohort.columns))
    rows = Rows(cells, slides, damaged_ids=damaged)
    return _with_attributes(_with_joins(rows, cohort, tables), cohort)


def _matched(
    cells: pd.DataFrame, mapping: pd.DataFrame | None, cohort: Cohort, paths: Sequence[str]
) -> pd.DataFrame:
    """A row per slide, indexed by the table's row. A patient's row may have several, or no file.

    `matched_id` is the cell by which the file was sought: `by_name`, or else in a pattern.
    """
    patients = known(patient_ids(cells, cohort.columns))
    slides = pd.DataFrame({"file": cells.attrs["file"], "patient_id": patients})
    if mapping is not None:
        return _by_name(_with_mapped_names(slides, mapping, cohort.columns), paths)
    names = standard_column(cells, "slide_id", cohort.columns)
    if names is not None and not cohort.match:
        return _by_name(slides.assign(name=known(names), needs_name=True), paths)
    pattern = (cohort.match or Match()).pattern
    column = PLACEHOLDER.findall(pattern)[0]
    ids = {"patient_id": patients, "slide_id": names}.get(column)
    if ids is None:
        ids = cells[require_column(cells, [column])]
    return _by_pattern(slides, known(ids), paths, pattern)


def _damaged_ids(
    cells: pd.DataFrame, mapping: pd.DataFrame | None, slides: pd.DataFrame, cohort: Cohort
) -> pd.DataFrame:
    def id_columns(table: pd.DataFrame, *keys: str) -> list[pd.Series | None]:
        return [standard_column(table, key, _declared_in(table, cohort.columns)) for key in keys]

    in_pattern = slides.loc[~slides["by_name"], "matched_id"]
    columns = id_columns(cells, "patient_id", "slide_id", "sample_id")
    found = [damaged_ids(cells, *columns, in_pattern).assign(main=True)]
    if mapping is not None:
        columns = id_columns(mapping, "patient_id", "slide_id")
        found.append(damaged_ids(mapping, *columns).assign(main=False))
    return pd.concat(found, ignore_index=True)


def _by_name(slides: pd.DataFrame, paths: Sequence[str]) -> pd.DataFrame:
    found = files_by_name(slides["name"], paths)
    return slides.assign(
        path=[files[0] if len(files) == 1 else "" for files in found],
        candidates=found,
        matched_id=slides["name"],
        by_name=True,
    )


def _by_pattern(
    slides: pd.DataFrame, ids: pd.Series, paths: Sequence[str], pattern: str
) -> pd.DataFrame:
    slides = slides.assign(matched_id=ids, by_name=False)
    found = files_by_pattern(ids, paths, pattern).explode().fillna("").astype(str)
    slides = slides.loc[found.index].assign(path=found.array, name=found.array, needs_name=False)
    return slides.assign(candidates=[[path] if path else [] for path in found])


def _declared_in(table: pd.DataFrame, declared: Headers) -> Headers:
    """Return the entries of a cohort's `columns` that this table has a column for."""
    return {key: names for key, names in declared.items() if find_columns(table, names)}


def _with_mapped_names(
    slides: pd.DataFrame, mapping: pd.DataFrame, declared: Headers
) -> pd.DataFrame:
    headers = _declared_in(mapping, declared)
    names = standard_column(mapping, "slide_id", headers)
    if names is None:
        raise InputError(f"{mapping.attrs['file']} needs a 'file' column beside its patient ids.")
    patients = patient_ids(mapping, headers).str.casefold()
    pairs = pd.DataFrame({"key": patients, "name": known(names)}).drop_duplicates()
    by_patient = pairs[pairs["name"] != ""].set_index("key")
    keyed = slides.assign(key=slides["patient_id"].str.casefold(), needs_name=False)
    if not keyed["key"].isin(by_patient.index).any():
        raise InputError(
            f"{mapping.attrs['file']} gives no file for any patient of the cohort's table. It has "
            f"{listing(by_patient.index, 2) or 'none'}; the cohort has {listing(keyed['key'], 2)}."
            + damage_hint(patient_ids(mapping, headers), slides["patient_id"])
        )
    return keyed.join(by_patient, on="key").drop(columns="key").fillna({"name": ""})


def _with_barcodes(slides: pd.DataFrame, samples: pd.Series | None) -> pd.DataFrame:
    of_slide, of_patient = parse_barcodes(slides["slide_id"]), parse_barcodes(slides["patient_id"])
    of_sample = of_slide if samples is None else parse_barcodes(samples)
    claimed = slides[slides["path"] != ""].groupby("path")["patient_id"].nunique()
    return slides.assign(
        site=of_slide["site"].where(of_slide["site"] != "", of_patient["site"]),
        sample_type=of_slide["sample_type"].where(
            of_slide["sample_type"] != "", of_sample["sample_type"]
        ),
        sample_id=of_slide["sample"] if samples is None else samples,
        barcode_agrees=(of_slide["patient"] == "")
        | (of_patient["patient"] == "")
        | (of_slide["patient"] == slides["patient_id"]),
        patients_of_file=slides["path"].map(claimed).fillna(0),
    )


def _with_joins(rows: Rows, cohort: Cohort, tables: Mapping[str, Path]) -> Rows:
    cells, unjoined = rows.cells, pd.Series("", index=rows.slides.index, dtype=str)
    origins: dict[str, tuple[str, pd.Series]] = {}
    clashes: dict[str, str] = {}
    damaged = [rows.damaged_ids]
    for number, join in enumerate(cohort.join):
        path = tables[f"join{number}"]
        added, numbers, its_damaged = joined_cells(join, path, rows.slides[f"{join.by}_id"])
        damaged.append(its_damaged.assign(main=False))
        in_cells, in_added = clashing(cells, added)
        if join.take:
            cells = cells.drop(columns=in_cells)
        else:
            added = added.drop(columns=in_added)
            clashes |= dict.fromkeys(in_cells, path.name)
        cells = pd.concat([cells, added], axis=1)
        origins |= dict.fromkeys(added.columns, (path.name, numbers))
        unjoined = unjoined.mask(numbers == 0, path.name)
    cells.attrs = rows.cells.attrs
    slides = rows.slides.assign(absent_from=unjoined)
    return Rows(cells, slides, origins, clashes, pd.concat(damaged, ignore_index=True))


def _with_attributes(rows: Rows, cohort: Cohort) -> Rows:
    def given(key: str) -> pd.Series:
        cells = standard_column(rows.cells, key, cohort.columns)
        return pd.Series("", index=site.index, dtype=str) if cells is None else known(cells)

    site = rows.slides["site"]
    hospital, mpp = without_conflicts(given("hospital")), given("mpp").str.replace(",", ".")
    hospital = hospital.where(hospital != "", site.map(HOSPITALS).fillna(""))
    slides = rows.slides.assign(
        hospital=hospital,
        site=site.where(site != "", hospital),
        grade=given("grade"),
        mpp=mpp.where(mpp != "", str(cohort.mpp or "")),
    )
    return replace(rows, slides=slides)
