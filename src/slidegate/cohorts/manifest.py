"""Pins each slide by its content, reading a file only when its size or time has changed."""

import sqlite3
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd

from slidegate import progress
from slidegate.errors import InputError
from slidegate.files import file_digest, key_of

MANIFEST_COLUMNS = ["cohort", "slide_id", "path", "file", "size", "checksum", "version_id"]
_READERS = 4


class Checksums:
    """Remembered MD5 sums. MD5 is what the GDC publishes and what S3 gives for a plain upload."""

    def __init__(self, database: Path) -> None:
        database.parent.mkdir(parents=True, exist_ok=True)
        self._database = database

    def of(self, paths: Iterable[Path]) -> dict[Path, str]:
        try:
            stamps = {path: _stamp(path) for path in paths}
            with closing(self._connect()) as connection, ThreadPoolExecutor(_READERS) as pool:
                known = dict(connection.execute("SELECT stamp, md5 FROM files"))
                new = {stamp: path for path, stamp in stamps.items() if stamp not in known}
                sums = pool.map(lambda path: file_digest(path, "md5"), new.values())
                for stamp, md5 in zip(progress.track("Hashing slides", new), sums, strict=True):
                    known[stamp] = md5
                    connection.execute("REPLACE INTO files VALUES (?, ?)", (stamp, md5))
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return {path: known[stamp] for path, stamp in stamps.items()}

    def remember(self, sums: Mapping[Path, str]) -> None:
        with closing(self._connect()) as connection:
            rows = [(_stamp(path), md5) for path, md5 in sums.items()]
            connection.executemany("REPLACE INTO files VALUES (?, ?)", rows)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._database, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, md5 TEXT)")
        return connection


def combined_checksum(sums: Iterable[str]) -> str:
    """One checksum for a slide of one or several files, whatever their names."""
    ordered = sorted(sums)
    return ordered[0] if len(ordered) == 1 else key_of(ordered)


def slide_checksums(manifest: pd.DataFrame) -> pd.Series:
    sums: dict[str, set[str]] = {}
    for slide_id, checksum in zip(manifest["slide_id"], manifest["checksum"], strict=True):
        sums.setdefault(slide_id, set()).add(checksum)
    return pd.Series({slide: combined_checksum(files) for slide, files in sums.items()}, dtype=str)


def _stamp(path: Path) -> str:
    # The inode tells apart two files of one size and time that swapped names.
    stat = path.stat()
    return f"{path.name}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}"
