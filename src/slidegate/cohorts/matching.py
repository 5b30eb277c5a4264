"""Pairs table rows with slide files. Reports every candidate, so that the audit sees ambiguity."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple, Self

import pandas as pd

from slidegate.cohorts.ids import file_stem
from slidegate.slides.formats import (
    FEATURES_SUFFIX,
    PICTURE_SUFFIXES,
    TORCH_SUFFIX,
    why_unsupported,
)
from slidegate.study.cohort import PLACEHOLDER

_GDC_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", re.IGNORECASE)


def slide_id_of(name: str) -> str:
    """Strip a file name of its folders, its suffix and the uuid that the GDC adds."""
    return _GDC_UUID.sub("", file_stem(name))


def slide_ids(names: pd.Series, patients: pd.Series) -> pd.Series:
    """Return slide ids. A file name that patients share, as in P1/HE.svs, gets its folder too."""
    ids = names.map(slide_id_of).astype(str)
    shared = patients.groupby(ids.str.casefold()).transform("nunique") > 1
    folders = names[shared].str.extract(r"([^/\\]+)[/\\][^/\\]+$")[0].dropna()
    ids[folders.index] = folders + "_" + ids[folders.index]
    return ids


class _FileName(NamedTuple):
    """The parts of a path, or of what a cell gives of one, in folded case."""

    folders: list[str]
    slide_id: str
    uuid: str
    suffix: str
    is_unsupported: bool

    @classmethod
    def of(cls, text: str) -> Self:
        *folders, name = _fold(text).replace("\\", "/").rstrip("/").split("/")
        stem = _fold(file_stem(unicodedata.normalize("NFKC", text)))
        slide_id = _GDC_UUID.sub("", stem)
        named = [folder for folder in folders if folder not in {"", ".", ".."}]
        return cls(
            named, slide_id, stem[len(slide_id) :], name[len(stem) :], not is_supported(text)
        )

    @property
    def stem(self) -> str:
        return self.slide_id + self.uuid

    def can_mean(self, file: Self) -> bool:
        """Return whether this name can mean `file`: any folder, uuid or suffix must agree.

        Features and unsupported files stand for a slide of any format. An unsupported file's name
        also means its export.
        """
        exported = self.is_unsupported and file.suffix not in PICTURE_SUFFIXES
        any_format = (
            file.suffix in (FEATURES_SUFFIX, TORCH_SUFFIX) or file.is_unsupported or exported
        )
        folders = zip(reversed(self.folders), reversed(file.folders), strict=False)
        return (
            all(ours == theirs for ours, theirs in folders)
            and (self.uuid == file.uuid or not (self.uuid and file.uuid))
            and (self.suffix in {"", file.suffix} or any_format)
        )


def files_by_name(names: pd.Series, paths: Iterable[str]) -> pd.Series:
    """Return, for each slide id or file name, the paths that it could mean."""
    by_id = defaultdict(list)
    for path in paths:
        file = _FileName.of(path)
        by_id[file.slide_id].append((path, file))
    found = [
        _readable_first([path for path, file in by_id[given.slide_id] if given.can_mean(file)])
        for given in map(_FileName.of, names)
    ]
    return pd.Series(found, index=names.index, dtype=object)


def files_by_pattern(ids: pd.Series, paths: Iterable[str], pattern: str) -> pd.Series:
    """Return, for each id, the paths whose name fits the pattern.

    Beside a *, an id matches whole words only: H21-123 does not claim "H21-1234 A2.ndpi".
    """
    before, _, after = PLACEHOLDER.split(pattern)
    start, end = _glob(before), _glob(after)
    wanted = {_fold(value) for value in ids if value}
    lengths = {len(value) for value in wanted}
    by_id = defaultdict(list)
    for path in paths:
        folder, slash, name = _fold(path).rpartition("/")
        suffix = len(name) - len(_FileName.of(path).stem)
        text = folder + slash + name if "/" in pattern else name
        fitting = {
            text[left:right]
            for left in (range(len(text)) if before else [0])
            for length in lengths
            if (right := left + length) <= len(text)
            and text[left:right] in wanted
            and not (before.endswith("*") and _within_word(text, left))
            and not (after.startswith("*") and _within_word(text, right))
            and start.fullmatch(text, 0, left)
            and (end.fullmatch(text, right) or end.fullmatch(text, right, len(text) - suffix))
        }
        for value in fitting:
            by_id[value].append(path)
    found = [_readable_first(by_id.get(_fold(value), [])) for value in ids]
    return pd.Series(found, index=ids.index, dtype=object)


def is_supported(path: str) -> bool:
    """Whether nothing in the name says that the file cannot be read."""
    return not why_unsupported(PurePosixPath(path))


def _readable_first(paths: list[str]) -> list[str]:
    """Keep an unsupported file only if no readable or earlier one of the row's has its id."""
    if all(map(is_supported, paths)):
        return paths
    chosen: dict[str, str] = {}
    for path in sorted(paths, key=is_supported, reverse=True):
        chosen.setdefault(slide_id_of(path).casefold(), path)
    return [path for path in paths if is_supported(path) or path in chosen.values()]


def _glob(text: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, _fold(text).split("*"))))


def _within_word(text: str, position: int) -> bool:
    return 0 < position < len(text) and text[position - 1 : position + 1].isalnum()


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
