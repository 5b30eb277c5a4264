"""What a TCGA barcode, such as TCGA-12-XXXX-01Z-00-DX1, says about a slide."""

import pandas as pd

_BARCODE = r"^(?P<patient>TCGA-(?P<site>\w\w)-\w{4})(?:-(?P<sample_type>\d\d)|$|[\W_])"

PUBLIC_PATIENT = r"TCGA-\w\w-\w{4}|C3[LN]-\d{5}"
"""The patient ids of TCGA and CPTAC."""
NORMAL_TISSUE = [str(code) for code in range(10, 30)]
NOT_PRIMARY = ["02", "04", "06", "07", "40"]

# Tissue source sites of the two glioma projects. A hospital has a code in each project.
_SITES = {
    "Asterand": "F6",
    "Besta": "27 QH",
    "Case Western": "19 FG",
    "Cedars-Sinai": "28",
    "Christiana": "41 IK",
    "Cureline": "P5",
    "Duke": "12 E1",
    "Emory": "14",
    "Florida": "26 DH",
    "Fox Chase": "HK",
    "Greenville": "WH",
    "Hartford": "KT",
    "Heidelberg": "S9",
    "Henry Ford": "06 DU",
    "Huntsman": "VM",
    "International Genomics Consortium": "87 FN",
    "John Wayne": "VV",
    "Johns Hopkins": "WY",
    "Kansas": "W9",
    "Mayo Clinic": "15 DB",
    "MD Anderson": "02 R8",
    "Memorial Sloan Kettering": "HW",
    "Miami": "4W",
    "New South Wales": "TM",
    "North Carolina": "EZ OX",
    "Northwestern": "VW",
    "Penrose": "81",
    "Roswell Park": "65",
    "Sao Paulo": "TQ",
    # HT is listed as "Case Western - St Joes", and counts as St. Joseph's.
    "St. Joseph's": "32 RR HT",
    "Swedish": "74",
    "Thomas Jefferson": "76 CS",
    "Toronto Western": "16",
    "UCSF": "08 RY",
}
HOSPITALS = {code: hospital for hospital, codes in _SITES.items() for code in codes.split()}


def parse_barcodes(ids: pd.Series) -> pd.DataFrame:
    """Return patient, site, sample_type and sample, each "" where the id does not give it."""
    parts = ids.str.upper().str.extract(_BARCODE).fillna("")
    sample = parts["patient"] + "-" + parts["sample_type"]
    return parts.assign(sample=sample.where(parts["sample_type"] != "", ""))


def canonical_ids(ids: pd.Series) -> pd.Series:
    """Give TCGA and CPTAC ids their published letter case. Other ids stay as typed."""
    return ids.mask(ids.str.match(f"(?i)({PUBLIC_PATIENT})(?:-|$)"), ids.str.upper())
