"""The check on slide and feature files that are there, but cannot be read."""

from pathlib import PurePosixPath

import pandas as pd

from slidegate.cohorts.assembly import Assembly
from slidegate.cohorts.checks import Check, Suite, one_of
from slidegate.cohorts.matching import slide_id_of
from slidegate.slides.formats import PICTURE_SUFFIXES, slide_suffix, why_unsupported

UNREAD = "unread-"
"""Starts what the manifest holds in place of a checksum, for a file that is not worth reading."""

_FAILED_DOWNLOAD = "is empty, or starts with zeros or text. Download it again."


def unreadable_suite(assembly: Assembly, checksums: pd.Series) -> Suite:
    """Name the files of rows that count, and those without a row or a readable export."""
    files, slides = assembly.strays, assembly.slides
    paths = files["path"].map(PurePosixPath)
    reasons, ids = paths.map(why_unsupported), files["path"].map(slide_id_of)
    readable = (reasons == "") & ~paths.map(slide_suffix).isin(PICTURE_SUFFIXES)

    def among(rows: pd.DataFrame) -> pd.Series:
        wanted = set(zip(rows["cohort"], rows["path"], strict=True))
        keys = zip(files["cohort"], files["path"], strict=True)
        return pd.Series([key in wanted for key in keys], files.index, bool)

    unread = among(
        slides[slides["slide_id"].isin(checksums.index[checksums.str.startswith(UNREAD)])]
    )
    reasons = reasons.mask(unread & (reasons == ""), _FAILED_DOWNLOAD)
    named = among(slides) | ~(files["listed"] | ids.isin(ids[readable]))
    table = files.assign(file=files["folder"], reason=reasons)[named & (reasons != "")]
    check = Check(
        "files that cannot be read",
        "warning",
        one_of("reason", ""),
        "{path} {reason}",
        "They are not trained on, and count as failed at the gate.",
    )
    return Suite("unreadable-files", table[["file", "path", "reason"]], [check])
