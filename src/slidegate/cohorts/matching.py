"""Pairs table rows with slide files. Reports every candidate, so that the audit sees ambiguity."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

import pandas as pd

from slidegate.cohorts.ids import file_stem
from slidegate.study.cohort import PLACEHOLDER

_GDC_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"(?<![^\W_])|(?![^\W_])")


def slide_id_of(name: str) -> str:
    """Strip a file name of its folders, its suffix and the uuid that the GDC adds."""
    return _GDC_UUID.sub("", file_stem(name))


def files_by_name(names: pd.Series, paths: Iterable[str]) -> pd.Series:
    """Return, for each slide id or file name, the paths that it could mean."""
    by_id = defaultdict(list)
    for path in paths:
        by_id[_fold(slide_id_of(path))].append(path)

    def candidates(name: str) -> list[str]:
        found = by_id.get(_fold(slide_id_of(name)), []) if by_id else []
        # Whatever the cell gives beyond the id (folders, uuid, suffix) must agree too.
        given = "/" + _fold(name.replace("\\", "/"))
        return [path for path in found if _agrees(given, "/" + _fold(path))]

    return pd.Series([candidates(name) for name in names], index=names.index, dtype=object)


def files_by_pattern(ids: pd.Series, paths: Iterable[str], pattern: str) -> pd.Series:
    """Return, for each id, the paths whose name fits the pattern.

    An id matches whole words only: H21-123 does not claim "H21-1234 A2.ndpi".
    """
    before, _, after = PLACEHOLDER.split(pattern)
    start, end = (
        re.compile(".*".join(map(re.escape, _fold(p).split("*")))) for p in (before, after)
    )
    wanted = {_fold(value) for value in ids if value}
    by_id = defaultdict(list)
    for path in paths:
        name = _fold(path if "/" in pattern else PurePosixPath(path).name)
        stem_end = len(name) - len(PurePosixPath(name).name) + len(file_stem(name))
        edges = [edge.start() for edge in _BETWEEN_WORDS.finditer(name)]
        fitting = {
            name[left:right]
            for left in edges
            if start.fullmatch(name, 0, left)
            for right in edges
            if name[left:right] in wanted
            and (end.fullmatch(name, right) or end.fullmatch(name, right, stem_end))
        }
        for value in fitting:
            by_id[value].append(path)
    return pd.Series([by_id.get(_fold(v), []) for v in ids], index=ids.index, dtype=object)


def _agrees(given: str, path: str) -> bool:
    *given_folders, given_name = given.split("/")
    *folders, name = path.split("/")
    shared = zip(reversed(given_folders), reversed(folders), strict=False)
    return name.startswith(given_name) and all(
        a == b for a, b in shared if a not in {"", "."} and b
    )


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
