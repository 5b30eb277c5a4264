"""Checks on each row of the label tables."""

import pandas as pd

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.barcodes import NORMAL_TISSUE, NOT_PRIMARY
from slidegate.cohorts.checks import Check, Suite, between, none_of, one_of, unique
from slidegate.cohorts.ids import DATE, RESTORE_IDS, ROUNDED, person_keys
from slidegate.cohorts.labels import NOT_IN_VOCABULARY, patient_labels
from slidegate.study.schema import Study, stratum_column

_FIX_OR_EXCLUDE = "Correct the table, or leave the rows out with the cohort's `exclude`."
FIX_OR_MASK = "Correct the table, or mark the label unknown with the cohort's `mask`."


def identity_suite(assembly: Assembly, checksums: pd.Series, study: Study) -> Suite:
    """Check that each row names one patient and one slide, and that none is counted twice."""
    slides = assembly.slides
    patient = person_keys(slides["patient_id"])
    by_patient = slides.groupby(patient.where(patient != ""))
    slide = slides["slide_id"].str.casefold()
    internal = slides["cohort"].isin(study.named("internal"))
    hospital = assembly.attributes[stratum_column("hospital")]
    table = slides.assign(
        has_patient_id=patient != "",
        has_slide_id=(slide != "") | ~slides["needs_name"],
        slide_key=slide.where(slide != ""),
        spellings_of_patient=by_patient["patient_id"].transform("nunique"),
        cohorts_of_patient=by_patient["cohort"].transform("nunique"),
        matching_files=slides["candidates"].str.len(),
        candidates=slides["candidates"].str.join(" and "),
        # A repeated id already has its own finding.
        checksum=slides["slide_id"].map(checksums).mask(slide.duplicated()),
        pixel_size=pd.to_numeric(slides["mpp"], errors="coerce")
        .fillna(0)
        .mask(slides["mpp"] == ""),
        subject=slides["slide_id"].where(slide != "", "patient " + slides["patient_id"]),
        hospital=hospital,
        hospital_is_new=internal | (hospital == "") | ~hospital.isin(hospital[internal]),
    )
    table["has_file"] = table["matching_files"] > 0
    return Suite("identity", table, _IDENTITY_CHECKS)


_IDENTITY_CHECKS = [
    Check(
        "missing patient id",
        "error",
        one_of("has_patient_id", True),
        "no patient id",
        _FIX_OR_EXCLUDE,
    ),
    Check(
        "missing slide id", "error", one_of("has_slide_id", True), "no slide id", _FIX_OR_EXCLUDE
    ),
    Check(
        "duplicate slide id",
        "error",
        unique("slide_key"),
        "{slide_id} is listed more than once",
        "Keep one row and one file for each slide. If cohorts number their slides alike, give one "
        "an `id_prefix`.",
    ),
    Check(
        "patient id spelt two ways",
        "error",
        between("spellings_of_patient", high=1),
        "'{patient_id}' differs from another id only in case, punctuation or zeros",
        "Spell each patient's id one way. If they are different people in different cohorts, give "
        "one cohort an `id_prefix`.",
    ),
    Check(
        "slide of another patient",
        "error",
        one_of("barcode_agrees", True),
        "the barcode {slide_id} does not belong to {patient_id}",
        _FIX_OR_EXCLUDE,
    ),
    Check(
        "patient in two cohorts",
        "error",
        between("cohorts_of_patient", high=1),
        "{patient_id} is in '{cohort}' and in another cohort",
        "`exclude` the patient from one cohort. If the ids only coincide, give one an `id_prefix`.",
    ),
    Check(
        "identical files",
        "error",
        unique("checksum"),
        "{slide_id} in '{cohort}' has the same bytes as another slide (checksum {checksum:.8})",
        "`exclude` all but one of them.",
    ),
    Check(
        "ambiguous slide",
        "error",
        between("matching_files", high=1),
        "{slide_id} could be {candidates}",
        "Give the full file name in the table, or move the other files away.",
    ),
    Check(
        "ambiguous patient",
        "error",
        between("patients_of_file", high=1),
        "{path} matches {patient_id} and another patient",
        "Tighten `match.pattern`, or list the files in `match.table`.",
    ),
    Check(
        "ambiguous row",
        "error",
        one_of("fits_row_left_out", False),
        "{path} also matches a row of {patient_id} that the study leaves out",
        "Match by a column that tells the rows apart, as in `match: '{block}*'`, or list the "
        "slides in the table.",
    ),
    Check(
        "implausible pixel size",
        "error",
        between("pixel_size", 0.05, 50),
        "'{mpp}' is not a pixel size",
        "Give micrometres per pixel, such as 0.25, or leave the cell empty.",
    ),
    Check(
        "normal tissue",
        "error",
        none_of("sample_type", *NORMAL_TISSUE),
        "{subject} is normal or control tissue (sample type {sample_type}) with tumour labels",
        "Leave it out with the cohort's `exclude`.",
    ),
    Check(
        "recurrence",
        "warning",
        none_of("sample_type", *NOT_PRIMARY),
        "{subject} is a recurrence or metastasis (sample type {sample_type})",
        "Its labels may be those of the primary. To leave these out, `exclude` by sample_type.",
    ),
    Check(
        "rows without slides",
        "warning",
        one_of("has_file", True),
        "no file for {subject}",
        "They are not trained on, and count as failed at the gate. `slidegate fetch` downloads "
        "slides; reports/audit/matches.csv shows what matched.",
    ),
    Check(
        "rows without a joined row",
        "warning",
        one_of("absent_from", ""),
        "{absent_from} has no row for {subject}",
        "The joined columns are unknown there. Check that both tables spell their ids alike.",
    ),
    Check(
        "hospital on both sides",
        "warning",
        one_of("hospital_is_new", True),
        "{hospital} is in the external cohort '{cohort}' and in an internal one",
        "A model can recognise a hospital. `exclude` it on one side for a truly external test.",
    ),
]


def spreadsheet_suite(assembly: Assembly) -> Suite:
    """Check for ids that a spreadsheet has changed, which can split a patient or merge two."""
    checks = [
        Check(
            "id rounded by a spreadsheet",
            "error",
            none_of("damage", ROUNDED),
            "'{id}' has lost its last digits",
            RESTORE_IDS,
        ),
        Check(
            "id made into a date",
            "error",
            none_of("damage", DATE),
            "the id '{id}' looks like a date or a time",
            f"A spreadsheet turns an id such as 3-21 into a date. {RESTORE_IDS} If your ids really "
            "look like this, give the cohort `dates_as_ids: true`.",
        ),
    ]
    return Suite("spreadsheet", assembly.damaged_ids, checks)


def label_suite(assembly: Assembly, study: Study) -> Suite:
    """Check that each patient's labels agree with each other and with the scheme's rules."""
    labels, scheme = assembly.labels, study.labels
    patients = labels["patient_id"].where(labels["patient_id"] != "")
    of_patient = patient_labels(labels, list(scheme.tasks)).loc[labels["patient_id"]]
    table = assembly.slides[["file", "row", "patient_id", "fits_rules"]].copy()
    checks = [
        Check(
            "label against the rules",
            "error",
            one_of("fits_rules", True),
            "the class given for {patient_id} is not what the scheme derives from their markers",
            FIX_OR_MASK,
        )
    ]
    for name in scheme.tasks:
        known = labels[name].where(labels[name] != "")
        table[f"{name} classes"] = known.groupby(patients).transform("nunique")
        case = f"the slides of {{patient_id}} disagree on {name}"
        expect = between(f"{name} classes", high=1)
        checks.append(Check("slides disagree", "error", expect, case, FIX_OR_MASK))
    for combination in scheme.impossible:
        words = " yet ".join(f"{name} {value}" for name, value in combination.items())
        matches = of_patient[list(combination)] == pd.Series(combination)
        table[words] = matches.all(axis=1).to_numpy()
        case = f"{{patient_id}} is {words}"
        expect = one_of(words, False)
        checks.append(Check("impossible combination", "error", expect, case, FIX_OR_MASK))
    return Suite("labels", table, checks)


def value_suite(assembly: Assembly, study: Study) -> Suite:
    """Check that each label cell holds a known spelling of a class."""
    readings, tasks = assembly.readings, study.labels.tasks
    gistic = readings["task"].isin([name for name, task in tasks.items() if task.gistic])
    calls = readings["key"].where(gistic & readings["key"].str.fullmatch(r"-?\d"))
    by_patient = calls.groupby([readings[key] for key in ("cohort", "column", "patient_id")])
    table = readings.assign(
        in_vocabulary=readings["meaning"] != NOT_IN_VOCABULARY,
        classes=readings["task"].map({name: ", ".join(t.classes) for name, t in tasks.items()}),
        calls_of_patient=by_patient.transform("nunique"),
    )
    checks = [
        Check(
            "value outside the vocabulary",
            "error",
            one_of("in_vocabulary", True),
            "'{value}' under '{column}' is no class of {task} ({classes})",
            "Correct the cell, or say what it means in the cohort's `values`: "
            "{TASK: {CLASS or unknown: [VALUE]}}.",
        ),
        Check(
            "copy numbers disagree",
            "warning",
            between("calls_of_patient", high=1),
            "the slides of {patient_id} disagree on {column}",
            FIX_OR_MASK,
        ),
    ]
    return Suite("values", table, checks)
