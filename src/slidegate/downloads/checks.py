"""Deciding whether some bytes are the slide that was asked for."""

import hashlib
import os
import re
from pathlib import Path

from slidegate.downloads.plan import Checksum, RemoteFile

_TIFF = rb"II[*+]\0|MM\0[*+]"
_JPEG = rb"\xff\xd8\xff"
_SIGNATURES = {
    **dict.fromkeys([".svs", ".tif", ".tiff", ".ndpi", ".scn", ".bif", ".btf"], _TIFF),
    **dict.fromkeys([".jpg", ".jpeg"], _JPEG),
    ".png": rb"\x89PNG",
    ".dcm": rb".{128}DICM",
}
_ENDINGS = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND"}
_WEB_PAGE = re.compile(rb'(\xef\xbb\xbf)?\s*(<[!?a-zA-Z]|\{\s*")')


class WrongBytesError(Exception):
    """The bytes are not the slide. The message says how that shows."""


class Digest:
    """The length, MD5 and published checksum of a file, taken in one pass."""

    def __init__(self, checksum: Checksum | None) -> None:
        self.size = 0
        self._checksum = checksum
        self._whole = {
            name: hashlib.new(name, usedforsecurity=False)
            for name in {"md5", checksum.algorithm if checksum else "md5"}
        }
        self._parts: list[hashlib._Hash] = []

    def read(self, path: Path) -> None:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                self.update(chunk)

    def update(self, chunk: bytes) -> None:
        for state in self._whole.values():
            state.update(chunk)
        if self._checksum and self._checksum.part_size:
            self._update_parts(memoryview(chunk), self._checksum.part_size)
        self.size += len(chunk)

    def _update_parts(self, rest: memoryview, part_size: int) -> None:
        filled = self.size % part_size
        while rest:
            if not filled:
                self._parts.append(hashlib.md5(usedforsecurity=False))
            self._parts[-1].update(rest[: part_size - filled])
            rest, filled = rest[part_size - filled :], 0

    @property
    def md5(self) -> str:
        return self._whole["md5"].hexdigest()

    def in_the_form_of(self, checksum: Checksum) -> str:
        """Return the file's checksum, computed in the same way as `checksum` was."""
        if not checksum.part_size:
            return self._whole[checksum.algorithm].hexdigest()
        joined = b"".join(part.digest() for part in self._parts)
        return f"{hashlib.md5(joined, usedforsecurity=False).hexdigest()}-{len(self._parts)}"


def verify(path: Path, digest: Digest, file: RemoteFile) -> None:
    """Raise `WrongBytesError` unless `path`, which `digest` has read, can be `file`."""
    check_size(digest.size, file)
    if not file.checksum:
        _check_format(path, file)
    elif (found := digest.in_the_form_of(file.checksum)) != file.checksum.value:
        raise WrongBytesError(
            f"its {file.checksum.algorithm} is {found}, not {file.checksum.value}"
        )


def check_size(size: int, file: RemoteFile) -> None:
    if file.size is not None and size != file.size:
        raise WrongBytesError(f"it has {size:,} bytes, not {file.size:,}")


def refuse_web_page(first_bytes: bytes) -> None:
    if _WEB_PAGE.match(first_bytes):
        raise WrongBytesError("it is a web page or an error message, not a slide")


def truncation_would_show(file: RemoteFile) -> bool:
    """Return whether `verify` would notice if the end of this file were missing."""
    return file.size is not None or file.checksum is not None or _suffix(file) in _ENDINGS


def _check_format(path: Path, file: RemoteFile) -> None:
    with path.open("rb") as opened:
        start = opened.read(1024)
        opened.seek(-min(len(start), 64), os.SEEK_END)
        end = opened.read()
    refuse_web_page(start)
    if not start:
        raise WrongBytesError("it is empty")
    if not re.match(_SIGNATURES.get(_suffix(file), b""), start, re.DOTALL):
        raise WrongBytesError(f"it does not start as {_suffix(file)} files do")
    if _ENDINGS.get(_suffix(file), b"") not in end:
        raise WrongBytesError("the end of the image is missing")


def _suffix(file: RemoteFile) -> str:
    return Path(file.name).suffix.lower()
