"""Applies a cohort's `keep`, `exclude` and `mask` to its rows."""

from dataclasses import dataclass

import pandas as pd

from slidegate.cohorts.findings import Decision
from slidegate.cohorts.ids import DATE, borne_out
from slidegate.cohorts.matching import slide_id_of
from slidegate.cohorts.rows import Rows, read_rows
from slidegate.cohorts.tables import header_key
from slidegate.cohorts.values import absent_values, select
from slidegate.errors import InputError, listing
from slidegate.study.cohort import Cohort, Mask, Where
from slidegate.study.workspace import Workspace


@dataclass(frozen=True)
class Selection:
    """A cohort's rows before and after its `keep`, `exclude` and `mask`."""

    name: str
    cohort: Cohort
    listed: Rows
    """Every row of the table."""
    rows: Rows
    """The rows that count."""
    masks: list[tuple[Mask, pd.Series]]
    """Each of the cohort's masks, and whether it picks each row."""
    decisions: list[Decision]

    @property
    def slides(self) -> pd.DataFrame:
        """The slides that count, with the ids that the rest of the study uses."""
        slides, prefix = self.rows.slides, self.cohort.id_prefix
        left_out = self.listed.slides.drop(index=slides.index)
        # Matched by patient, a frozen section's file also fits the patient's FFPE row.
        contested = left_out.loc[~left_out["needs_name"] & (left_out["path"] != ""), "path"]
        return slides.assign(
            cohort=self.name,
            patient_id=(prefix + slides["patient_id"]).mask(slides["patient_id"] == "", ""),
            slide_id=(prefix + slides["slide_id"]).mask(slides["slide_id"] == "", ""),
            fits_row_left_out=slides["path"].isin(contested) & (slides["patients_of_file"] == 1),
        )

    @property
    def damaged_ids(self) -> pd.DataFrame:
        """The ids that a spreadsheet has changed, except in rows that the study leaves out."""
        damaged, listed = self.listed.damaged_ids, self.listed.slides
        counts = ~damaged["main"] | damaged["row"].isin(self.rows.slides["row"])
        for column in ("patient_id", "matched_id", "sample_id"):
            counts &= ~borne_out(damaged, listed[column], listed["path"])
        if self.cohort.dates_as_ids:
            counts &= damaged["damage"] != DATE
        return damaged[counts]


def select_rows(name: str, cohort: Cohort, workspace: Workspace, files: pd.DataFrame) -> Selection:
    """Read a cohort's rows, and apply its `keep`, `exclude` and `mask`."""
    tables = {part: workspace.table_copy(name, part, t) for part, t in cohort.tables.items()}
    listed = read_rows(cohort, tables, list(files.loc[files["cohort"] == name, "path"]))
    counted, decisions = pd.Series(True, index=listed.slides.index), []

    def decide(action: str, where: Where, reason: str) -> pd.Series:
        searched = _with_slide_ids(where)
        hit = select(listed.searchable[counted], searched).reindex(counted.index, fill_value=False)
        conditions = [f"{key} is {listing(values, 8)}" for key, values in where.items()]
        decision = Decision(
            cohort=name,
            action=action,
            where=" and ".join(conditions) or f"cohort is {name}",
            columns=list(where),
            reason=reason,
            slides=hit.sum(),
            patients=listed.slides.loc[hit, "patient_id"].nunique(),
            absent=absent_values(listed.searchable, searched),
        )
        decisions.append(decision)
        return hit

    if cohort.keep:
        counted = decide("keep only", cohort.keep, "")
    for exclusion in cohort.exclude:
        counted = counted & ~decide("exclude", exclusion.where, exclusion.reason)
    if not counted.any():
        raise InputError(f"Cohort '{name}' has no rows left after `keep` and `exclude`.")
    masks = [(m, decide(f"mask {m.task}", m.where, m.reason)[counted]) for m in cohort.mask]
    return Selection(name, cohort, listed, listed.only(counted), masks, decisions)


def _with_slide_ids(where: Where) -> Where:
    """Turn file names under `slide_id` into ids, since users may give either."""
    return {
        name: list(map(slide_id_of, values)) if header_key(name) == "slideid" else values
        for name, values in where.items()
    }
