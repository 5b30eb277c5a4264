"""The audit of imported feature files. It finds all their problems at once, before any import."""

import json
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd

from slidegate.cohorts.checks import Check, Suite, one_of
from slidegate.cohorts.matching import is_supported
from slidegate.features.imports import Provenance, provenance_of
from slidegate.runtime.files import code_version, key_of, write_text
from slidegate.slides.problems import SlideProblem
from slidegate.steps.context import Context
from slidegate.steps.embed.feature_sets import declared_by, expected_by
from slidegate.study.schema import Study

_STATE = (
    "State them for the cohort: `features: {path: FOLDER, encoder: NAME, tile_um: MICROMETRES}`."
)
_CHECKS = [
    Check(
        "feature files that cannot be used",
        "warning",
        one_of("problem", ""),
        "{problem}",
        "They are not trained on, and count as failed at the gate.",
    ),
    Check(
        "features of unknown origin",
        "error",
        one_of("unknown", ""),
        "{unknown}",
        f"A mix of encoders or scales would go unseen. {_STATE}",
    ),
    Check(
        "features cannot be mixed",
        "error",
        one_of("mismatch", ""),
        "{mismatch}",
        "Embed all slides in the same way. Imported features are not embedded again, so the "
        "study's `encoder` and `tiles` must agree with them, or be left out.",
    ),
]


def import_suite(slides: pd.DataFrame, checksums: pd.Series, context: Context) -> Suite:
    """`slides` has each row's `cohort`, `slide_id` and `path`."""
    is_there = slides["path"].map(lambda path: bool(path) and is_supported(path)).astype(bool)
    files = slides.loc[is_there & context.study.imports_features, ["cohort", "slide_id", "path"]]
    files = files.assign(header=_headers(files, checksums, context))
    faults = list(_faults(files, context.study))
    table = pd.DataFrame(faults, columns=["file", "problem", "unknown", "mismatch"], dtype=str)
    return Suite("imported-features", table.fillna(""), _CHECKS)


def _faults(files: pd.DataFrame, study: Study) -> Iterator[dict[str, str]]:
    """Files with one header are judged together. The most common kind sets the standard."""
    kinds = sorted(files.groupby(["cohort", "header"])["path"], key=lambda kind: -len(kind[1]))
    agreed = None
    for (cohort, header), paths in kinds:
        if problem := json.loads(header).get("problem"):
            yield {"file": cohort, "problem": problem}
            continue
        declared = declared_by(study.cohorts[cohort])
        paired = {"context": declared.context}
        found = (
            Provenance.model_validate_json(header).model_copy(update=paired).filled_from(declared)
        )
        names = paths.iloc[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
        standards = {
            "its cohort states": declared,
            "the study asks for": expected_by(study).model_copy(update=paired),
            "most files hold": agreed or found,
        }
        if unlike := [f"{who} {it}" for who, it in standards.items() if not it.agrees_with(found)]:
            yield {"file": cohort, "mismatch": f"{names}: {found}, but {unlike[0]}"}
        else:
            agreed = (agreed or found).filled_from(found)
        if not found.is_complete:
            yield {"file": cohort, "unknown": f"{names}: the encoder or scale is not stated"}


def _headers(files: pd.DataFrame, checksums: pd.Series, context: Context) -> list[str]:
    """What each file says of itself, as JSON. A corrected label must not open them all again."""
    if files.empty:
        return []
    cache, before = context.workspace.real.state / "imports.json", {}
    with suppress(FileNotFoundError, ValueError):
        before = dict(json.loads(cache.read_bytes()))
    code, sums = (
        code_version("features/imports.py", "features/feature_files.py"),
        checksums.to_dict(),
    )
    headers, now = [], {}
    for cohort, slide_id, path in files.itertuples(index=False):
        key = key_of(code, path, sums.get(slide_id))
        try:
            root = context.workspace.locate(context.study.cohorts[cohort].location)
            now[key] = before.get(key) or provenance_of(root / path).model_dump_json()
            headers.append(now[key])
        except SlideProblem as problem:
            headers.append(json.dumps({"problem": problem.message}))
    if not context.is_preview:
        write_text(cache, json.dumps(now))
    return headers
