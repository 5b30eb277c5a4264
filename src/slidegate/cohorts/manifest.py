"""Pins each slide by its content, reading a file only when it may have changed."""

import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

import pandas as pd

from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import file_digest, key_of, stamp_of
from slidegate.runtime.progress import SILENT, Progress

MANIFEST_COLUMNS = ["cohort", "slide_id", "path", "file", "size", "checksum", "version_id"]
_READERS = 4
# Below this size, handing a file to a thread costs more than reading it.
_THREADED_BYTES = 2**20
_SECONDS_BETWEEN_COMMITS = 1


class Checksums:
    """Remembered MD5 sums. MD5 is what the GDC publishes and what S3 gives for a plain upload."""

    def __init__(
        self, database: Path, progress: Progress = SILENT, *, most_bytes: float = math.inf
    ) -> None:
        """Past `most_bytes` of reading, `of` leaves files unread and makes their sums up."""
        database.parent.mkdir(parents=True, exist_ok=True)
        self._database, self._progress, self._bytes_left = database, progress, most_bytes
        self.unread: set[Path] = set()

    def of(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Return the sum of each slide file or patch, reading only those that may have changed."""
        try:
            stamps = {path: stamp_of(path) for path in paths}
            new = {stamp: path for path, stamp in stamps.items() if stamp not in self._known}
            self._bytes_left -= sum(path.stat().st_size for path in new.values())
            if self._bytes_left < 0:
                self.unread.update(new.values())
            elif new:
                self._keep(_hashed(new, self._progress))
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
        return {path: self._known.get(stamp) or key_of(stamp) for path, stamp in stamps.items()}

    def of_file(self, path: Path, algorithm: str = "md5") -> str:
        """Return the sum of one file, such as a model's weights. Small ones are simply read."""
        if path.stat().st_size < _THREADED_BYTES:
            return file_digest(path, algorithm)
        if (stamp := f"{algorithm} {stamp_of(path)}") not in self._known:
            self._keep([(stamp, file_digest(path, algorithm))])
        return self._known[stamp]

    def remember(self, sums: Mapping[Path, str]) -> None:
        self._keep((stamp_of(path), md5) for path, md5 in sums.items())

    @cached_property
    def _known(self) -> dict[str, str]:
        with self._connection() as connection:
            return dict(connection.execute("SELECT stamp, md5 FROM files"))

    def _keep(self, sums: Iterable[tuple[str, str]]) -> None:
        known, committed = self._known, time.monotonic()
        with self._connection() as connection:
            for stamp, checksum in sums:
                known[stamp] = checksum
                connection.execute("REPLACE INTO files VALUES (?, ?)", (stamp, checksum))
                if time.monotonic() - committed > _SECONDS_BETWEEN_COMMITS:
                    connection.commit()
                    committed = time.monotonic()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._database)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                connection.execute("CREATE TABLE IF NOT EXISTS files (stamp PRIMARY KEY, md5)")
                try:
                    yield connection
                finally:
                    connection.commit()  # An interrupted run keeps what it has read.
        except sqlite3.DatabaseError as error:
            raise SlidegateError(
                f"The checksum cache {self._database} cannot be used: {error}. Delete it."
            ) from error


def combined_checksum(sums: Iterable[str]) -> str:
    """One checksum for a slide of one or several files, whatever their names."""
    ordered = sorted(sums)
    return ordered[0] if len(ordered) == 1 else key_of(ordered)


def slide_checksums(manifest: pd.DataFrame) -> pd.Series:
    sums: dict[str, set[str]] = {}
    for slide_id, checksum in zip(manifest["slide_id"], manifest["checksum"], strict=True):
        sums.setdefault(slide_id, set()).add(checksum)
    return pd.Series({slide: combined_checksum(files) for slide, files in sums.items()}, dtype=str)


def _hashed(paths: Mapping[str, Path], progress: Progress) -> Iterator[tuple[str, str]]:
    pool = ThreadPoolExecutor(_READERS)
    try:
        large = {
            stamp: pool.submit(file_digest, path, "md5")
            for stamp, path in paths.items()
            if path.stat().st_size >= _THREADED_BYTES
        }
        for stamp, path in progress.track("Hashing slides", paths.items()):
            yield stamp, large[stamp].result() if stamp in large else file_digest(path, "md5")
    finally:
        pool.shutdown(cancel_futures=True)
