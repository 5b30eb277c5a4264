"""Checks that a pattern gives each patient slides of one stain, and no label pictures."""

from collections.abc import Iterator

import pandas as pd

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.checks import Check, Suite, none_of
from slidegate.cohorts.findings import Severity
from slidegate.cohorts.matching import files_by_pattern
from slidegate.cohorts.stains import HE, describe
from slidegate.slides.formats import PICTURE_SUFFIXES
from slidegate.study.cohort import PLACEHOLDER, Cohort, Match
from slidegate.study.schema import Study
from slidegate.study.yaml_text import one_line

_PICTURE, _OTHER_STAIN, _UNCLEAR = "label picture as a slide", "another stain", "stain unclear"
_FAULTS: dict[str, tuple[Severity, str]] = {
    _PICTURE: ("error", "{matched_id} also claims {path}, which seems to be a label or overview"),
    _OTHER_STAIN: ("error", "{matched_id} claims {path}, whose stain seems not to be {usual}"),
    _UNCLEAR: ("warning", "{matched_id} claims {path}, whose stain may not be {usual}"),
}
_MOST_IDS_IN_A_REMEDY = 20


def stain_suite(assembly: Assembly, study: Study) -> Suite:
    """Check the files that a pattern found. Those that a table lists were chosen by a person."""
    slides = assembly.slides[~assembly.slides["by_name"] & (assembly.slides["path"] != "")]
    tables, checks = [], []
    for name, claimed in slides.groupby("cohort"):
        files = _with_faults(_described(claimed, study.cohorts[name]))
        for fault in sorted(set(files["fault"]) - {""}):
            severity, case = _FAULTS[fault]
            unwanted = files["fault"].isin([fault, _PICTURE, _OTHER_STAIN])
            remedy = _remedy(files, unwanted, name, study.cohorts[name])
            checks.append(Check(fault, severity, none_of("key", f"{name}: {fault}"), case, remedy))
            tables.append(files[files["fault"] == fault].assign(key=f"{name}: {fault}"))
    return Suite("stains", pd.concat(tables) if tables else pd.DataFrame(), checks)


def _described(claimed: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    patients = claimed["patient_id"]
    # If no patient's files lie apart, folders may well be named for a diagnosis, such as HER2.
    folders = claimed["path"].str.rpartition("/")[0]
    by_folder = bool((folders.groupby(patients).nunique() > 1).any())
    named = zip(
        *(claimed[column].tolist() for column in ("path", "matched_id")),
        patients.str.removeprefix(cohort.id_prefix).tolist(),
        strict=True,
    )
    descriptions = [vars(describe(path, ids, by_folder=by_folder)) for path, *ids in named]
    files = claimed.join(pd.DataFrame(descriptions, index=claimed.index))
    files["suffix"] = "." + files["path"].str.rpartition(".")[2].str.lower()
    is_plain = files["suffix"].isin(PICTURE_SUFFIXES)
    # A JPEG beside a scanner's file is an export from it, whatever its name.
    files["is_picture"] |= is_plain & (~is_plain).groupby(patients).transform("any")
    return files


def _with_faults(files: pd.DataFrame) -> pd.DataFrame:
    """Add each file's `fault`, if any, and the `usual` stain of the cohort."""
    slides = files[~files["is_picture"]]
    stains, patients = slides["stain"], slides["patient_id"]
    # On a tie, the files that name no stain win: labs seldom write "H&E".
    usual = HE if (stains == HE).any() else _commonest(stains, patients)
    differs = stains != usual
    # Where no patient has two kinds, a marker in a name may be the diagnosis, as in P1_HER2.svs.
    is_certain = usual == HE or (stains.groupby(patients).nunique() > 1).any()
    is_other = differs & (stains != "") & is_certain
    if usual:
        # A word that stands in place of the patient's usual stain is a stain unknown to us.
        familiar = frozenset().union(*slides.loc[~differs, "words"])
        has_new_word = slides["words"].map(lambda words: not words <= familiar).astype(bool)
        is_other |= differs & has_new_word & patients.isin(patients[~differs])
    else:
        differs |= _adds_a_word(slides)
    fault = pd.Series("", index=slides.index).mask(differs, _UNCLEAR).mask(is_other, _OTHER_STAIN)
    return files.assign(
        fault=fault.reindex(files.index, fill_value=_PICTURE),
        usual=usual or "that of the other slides",
    )


def _adds_a_word(slides: pd.DataFrame) -> pd.Series:
    """A word that the patient's plainest name lacks may be a stain unknown to us."""
    counts = slides["words"].map(len)
    return counts > counts.groupby(slides["patient_id"]).transform("min")


def _commonest(stains: pd.Series, patients: pd.Series) -> str:
    counts = patients.groupby(stains).nunique()
    return str(counts.idxmax()) if len(counts) else ""


def _remedy(files: pd.DataFrame, unwanted: pd.Series, name: str, cohort: Cohort) -> str:
    wanted = files[~unwanted]
    ids = files.loc[unwanted, "slide_id"].str.removeprefix(cohort.id_prefix).drop_duplicates()
    if pattern := next((p for p in _patterns(wanted, cohort) if _finds(p, files, wanted)), None):
        step = f"give the cohort '{name}' the line `match: {one_line(pattern)}`"
    elif len(ids) <= _MOST_IDS_IN_A_REMEDY and not files["slide_id"].duplicated().any():
        entry = {"where": {"slide_id": list(ids)}, "reason": "Not slides of the study's stain."}
        step = f"add `- {one_line(entry)}` to the `exclude` of the cohort '{name}'"
    else:
        step = "move them out of the slide folder, or `exclude` them by slide_id"
    return (
        f"Every file that a patient claims is used as a slide. To leave these out, {step}. If "
        "they do belong, list each patient's files in a table, and give `match: {table: FILE}`."
    )


def _patterns(wanted: pd.DataFrame, cohort: Cohort) -> Iterator[str]:
    """Yield narrower forms of the cohort's pattern, which may fit the wanted files."""
    before, column, _ = PLACEHOLDER.split(pattern := (cohort.match or Match()).pattern)
    yield f"{before}{{{column}}}"
    for file in wanted.head(1).itertuples() if pattern.endswith("*") else ():
        stems = [pattern]
        if file.spelling:
            stems += [f"{pattern}{gap}{file.spelling}{end}" for end in ("*", "") for gap in " _-"]
        yield from stems[1:]
        yield from (stem + file.suffix for stem in stems)


def _finds(pattern: str, files: pd.DataFrame, wanted: pd.DataFrame) -> bool:
    found = files_by_pattern(files["matched_id"], files["path"].unique(), pattern)
    return len(wanted) > 0 and set(found.explode().dropna()) == set(wanted["path"])
