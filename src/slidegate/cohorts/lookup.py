"""Finds the study's slides for the ids in another table: a split, or a tool's predictions."""

import pandas as pd

from slidegate.cohorts.barcodes import canonical_ids
from slidegate.cohorts.ids import standard_column
from slidegate.cohorts.matching import slide_id_of
from slidegate.errors import InputError, listing
from slidegate.study.schema import Study


def rows_for(cells: pd.DataFrame, slides: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Pair the rows of a table with slides, by its slide column or else by its patient column."""
    ids = standard_column(cells, "slide_id", {})
    if ids is not None:
        return slides_named(ids, slides, study, ["slide_id", "patient_id"], cells.attrs["file"])
    ids = standard_column(cells, "patient_id", {})
    return slides_named(ids, slides, study, ["patient_id"], cells.attrs["file"])


def slides_named(
    ids: pd.Series, slides: pd.DataFrame, study: Study, kinds: list[str], file: str
) -> pd.DataFrame:
    """Return `row`, `id`, `patient_id` and `slide_id` for each slide that an id stands for.

    The ids are read as whichever of the `kinds` finds the most of them. A cohort's `id_prefix` may
    be left out, unless two cohorts then share the id.
    """
    prefixes = slides["cohort"].map({name: c.id_prefix for name, c in study.cohorts.items()})
    readings = []
    for kind in kinds:
        names = ids.map(slide_id_of).astype(str) if kind == "slide_id" else ids
        given = pd.DataFrame({"row": ids.index, "id": ids, "key": _keys(names)})[ids != ""]
        bare = [n.removeprefix(prefix) for n, prefix in zip(slides[kind], prefixes, strict=True)]
        known = pd.concat(
            slides[["patient_id", "slide_id"]].assign(key=_keys(spelt))
            for spelt in (slides[kind], pd.Series(bare, slides.index, str))
        )
        readings.append(given.merge(known.drop_duplicates(), on="key"))
    pairs = max(readings, key=lambda reading: reading["id"].nunique())
    patients = pairs.groupby("id")["patient_id"].nunique()
    if len(vague := patients.index[patients > 1]):
        raise InputError(
            f"{file}: {listing(vague)} could be in several cohorts. Write each id with its "
            "cohort's `id_prefix`."
        )
    return pairs.drop(columns="key")


def _keys(ids: pd.Series) -> pd.Series:
    return canonical_ids(ids).str.casefold()
