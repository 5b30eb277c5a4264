"""Tables that list remote files, and the matching of file names to slide ids."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from slidegate.cohorts.tables import find_column, read_table
from slidegate.downloads.plan import (
    Checksum,
    DownloadPlan,
    PlannedSlide,
    RemoteFile,
    choose,
)
from slidegate.errors import InputError, listing
from slidegate.slides.formats import slide_name

_CHECKED_COLUMNS = {
    "size": ("size", "file_size", "bytes", "size_bytes"),
    "md5": ("md5", "md5sum"),
    "sha256": ("sha256", "sha256sum"),
    "checksum": ("checksum", "hash"),
}
_ALGORITHM_BY_DIGITS = {32: "md5", 40: "sha1", 64: "sha256"}
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@dataclass(frozen=True)
class Row:
    """One row of a list of remote files. `place` names it in error messages."""

    place: str
    cells: Mapping[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def remote_file(self, url: str, name: str) -> RemoteFile:
        return RemoteFile(url, name, self._size(), self._checksum())

    def _size(self) -> int | None:
        if not (text := self.cells.get("size")):
            return None
        exponential = re.fullmatch(r"(\d)[.,](\d+)[eE]\+?(\d+)", text)
        if exponential and len(exponential[2]) == int(exponential[3]):  # No digit was lost.
            return int(exponential[1] + exponential[2])
        # No slide has under 1,000 bytes, so groups of three digits are thousands in any locale.
        match = re.fullmatch(r"(\d{1,3}(?:[,.'\s]\d{3})+|\d+)(?:[.,]0{1,2})?", text)
        if not match:
            raise self.error(
                f"the size '{text}' is not a whole number of bytes. "
                "A spreadsheet may have rounded it: use the file as it was downloaded."
            )
        return int(re.sub(r"\D", "", match[1]))

    def _checksum(self) -> Checksum | None:
        text = self.cells.get("sha256") or self.cells.get("md5") or self.cells.get("checksum")
        if not text:
            return None
        digits = re.sub(r"^(md5|sha1|sha256):", "", text.lower())
        if len(digits) not in _ALGORITHM_BY_DIGITS or not re.fullmatch(r"[0-9a-f]+", digits):
            raise self.error(f"'{text}' is not an MD5, SHA-1 or SHA-256 checksum in hexadecimal.")
        return Checksum(_ALGORITHM_BY_DIGITS[len(digits)], digits)


def read_rows(
    path: Path,
    required: Mapping[str, Sequence[str]],
    optional: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[Row]:
    """Read the columns given as role and spellings, and any for size and checksum."""
    table = read_table(path, expect=[name for names in required.values() for name in names])
    wanted = {**required, **(optional or {}), **_CHECKED_COLUMNS}
    columns = {
        role: column for role, names in wanted.items() if (column := find_column(table, names))
    }
    if missing := [role for role in required if role not in columns]:
        raise InputError(
            f"{path} has no '{missing[0]}' column. Its columns are {listing(table.columns, 20)}."
        )
    for number, *cells in table[list(columns.values())].itertuples():
        if any(cells):
            yield Row(f"{path}, row {number}", dict(zip(columns, cells, strict=True)))


def plan_by_name(slide_ids: Iterable[str], files: Iterable[RemoteFile], place: str) -> DownloadPlan:
    """Give each slide the file called `<id>`, `<id>.<suffix>` or `<id>.<uuid>.<suffix>`."""
    slide_ids = list(slide_ids)
    files_by_id: dict[str, list[RemoteFile]] = {}
    for file in files:
        name = file.name.lower()
        stem = slide_name(PurePath(name))
        for key in {name, stem, re.sub(rf"\.{_UUID}$", "", stem)}:
            files_by_id.setdefault(key, []).append(file)
    offers = []
    for slide_id in slide_ids:
        for file in files_by_id.get(slide_id.lower(), []):
            name = slide_id + file.name[len(slide_id) :]
            offers.append(PlannedSlide(slide_id, name, (replace(file, name=name),)))
    return choose(slide_ids, offers, place)
