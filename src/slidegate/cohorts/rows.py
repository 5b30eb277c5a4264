"""Turns a cohort's tables and file names into one row per slide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from slidegate.cohorts.barcodes import HOSPITALS, canonical_ids, parse_barcodes
from slidegate.cohorts.ids import patient_ids, read_with_ids, standard_column
from slidegate.cohorts.joins import clashing, joined_cells
from slidegate.cohorts.matching import files_by_name, files_by_pattern, slide_id_of
from slidegate.cohorts.tables import find_columns
from slidegate.cohorts.values import UNKNOWN_KEYS, require_column, value_keys
from slidegate.errors import InputError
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

    @property
    def searchable(self) -> pd.DataFrame:
        """The columns that `keep`, `where` and `strata` can name."""
        ours = ["patient_id", "slide_id", "hospital", "grade"]
        ours += [name for name in ("site", "sample_type") if not find_columns(self.cells, [name])]
        return self.cells.drop(columns=find_columns(self.cells, ours)).assign(**self.slides[ours])

    def only(self, chosen: pd.Series) -> Self:
        return replace(self, cells=self.cells[chosen], slides=self.slides[chosen])


def read_rows(cohort: Cohort, tables: Mapping[str, Path], paths: Sequence[str]) -> Rows:
    cells = read_with_ids(tables["main"], cohort.table.sheet, cohort)
    if cells.empty:
        raise InputError(f"{cells.attrs['file']} has a header and no rows.")
    slides = pd.DataFrame({"file": cells.attrs["file"], "patient_id": patient_ids(cells, cohort)})
    names = standard_column(cells, "slide_id", cohort)
    if cohort.match and cohort.match.table:
        mapping = read_with_ids(tables["match"], cohort.match.table.sheet, cohort)
        slides = _by_name(_with_mapped_names(slides, mapping, cohort), paths)
    elif cohort.match or names is None:
        slides = _by_pattern(slides, cells, paths, cohort.match or Match())
    else:
        slides = _by_name(slides.assign(name=names, needs_name=True), paths)

    cells = cells.loc[slides.index].reset_index(drop=True)
    slides = slides.rename_axis("row").reset_index()
    slides["slide_id"] = canonical_ids(slides["name"].map(slide_id_of).astype(str))
    samples = standard_column(cells, "sample_id", cohort)
    slides = _with_barcodes(slides, samples)

    rows = _with_joins(Rows(cells, slides), cohort, tables)
    hospital = _known(standard_column(rows.cells, "hospital", cohort), slides)
    mpp = _known(standard_column(rows.cells, "mpp", cohort), slides).str.replace(",", ".")
    slides["hospital"] = hospital.where(hospital != "", slides["site"].map(HOSPITALS).fillna(""))
    slides["site"] = slides["site"].where(slides["site"] != "", slides["hospital"])
    slides["grade"] = _known(standard_column(rows.cells, "grade", cohort), slides)
    slides["mpp"] = mpp.where(mpp != "", str(cohort.mpp or ""))
    return rows


def _by_name(slides: pd.DataFrame, paths: Sequence[str]) -> pd.DataFrame:
    found = files_by_name(slides["name"], paths)
    return slides.assign(
        path=[files[0] if len(files) == 1 else "" for files in found],
        candidates=found,
    )


def _by_pattern(
    slides: pd.DataFrame, cells: pd.DataFrame, paths: Sequence[str], match: Match
) -> pd.DataFrame:
    column = PLACEHOLDER.findall(match.pattern)[0]
    ids = slides[column] if column == "patient_id" else cells[require_column(cells, [column])]
    found = files_by_pattern(ids, paths, match.pattern).explode().fillna("").astype(str)
    slides = slides.loc[found.index].assign(path=found.array, name=found.array, needs_name=False)
    return slides.assign(candidates=[[path] if path else [] for path in found])


def _with_mapped_names(slides: pd.DataFrame, mapping: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    names = standard_column(mapping, "slide_id", cohort)
    if names is None:
        raise InputError(f"{mapping.attrs['file']} needs a 'file' column beside its patient ids.")
    by_patient = names.set_axis(patient_ids(mapping, cohort).str.casefold()).rename("name")
    keyed = slides.assign(key=slides["patient_id"].str.casefold(), needs_name=False)
    return keyed.join(by_patient, on="key").drop(columns="key").fillna({"name": ""})


def _with_barcodes(slides: pd.DataFrame, samples: pd.Series | None) -> pd.DataFrame:
    of_slide, of_patient = parse_barcodes(slides["slide_id"]), parse_barcodes(slides["patient_id"])
    of_sample = of_slide if samples is None else parse_barcodes(samples)
    claimed = slides[slides["path"] != ""].groupby("path")["patient_id"].nunique()
    return slides.assign(
        site=of_slide["site"].where(of_slide["site"] != "", of_patient["site"]),
        sample_type=of_slide["sample_type"].where(
            slides["slide_id"] != "", of_sample["sample_type"]
        ),
        sample_id=of_slide["sample"] if samples is None else samples,
        barcode_agrees=(of_slide["patient"] == "")
        | (of_patient["patient"] == "")
        | (of_slide["patient"] == slides["patient_id"]),
        patients_of_file=slides["path"].map(claimed).fillna(0),
    )


def _with_joins(rows: Rows, cohort: Cohort, tables: Mapping[str, Path]) -> Rows:
    cells, origins, clashes = rows.cells, {}, {}
    for number, join in enumerate(cohort.join):
        path = tables[f"join{number}"]
        added, numbers = joined_cells(join, path, rows.slides[f"{join.by}_id"])
        own, other = clashing(cells, added)
        if join.take:
            cells = cells.drop(columns=own)
        else:
            added = added.drop(columns=other)
            clashes |= dict.fromkeys(own, path.name)
        cells = pd.concat([cells, added], axis=1)
        origins |= dict.fromkeys(added.columns, (path.name, numbers))
    cells.attrs = rows.cells.attrs
    return Rows(cells, rows.slides, origins, clashes)


def _known(cells: pd.Series | None, slides: pd.DataFrame) -> pd.Series:
    if cells is None:
        return pd.Series("", index=slides.index, dtype=str)
    return cells.mask(value_keys(cells).isin(UNKNOWN_KEYS), "")
