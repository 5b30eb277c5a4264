"""Carry a plan out: in parallel, and so that a slide appears only when it is whole and verified."""

import os
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import requests
from filelock import FileLock, Timeout

from slidegate.downloads import checks, web
from slidegate.downloads.checks import Digest, WrongBytesError
from slidegate.downloads.plan import DownloadPlan, PlannedSlide, RemoteFile
from slidegate.downloads.resuming import PartialFile
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import key_of, write_text

STATE_FOLDER = ".fetch"


@dataclass(frozen=True)
class Outcome:
    slide_id: str
    status: Literal["downloaded", "present", "failed"]
    reason: str = ""
    md5_by_file: dict[Path, str] = field(default_factory=dict)


def download(
    plan: DownloadPlan, folder: Path, *, workers: int, on_bytes: Callable[[int], None]
) -> list[Outcome]:
    """Return an outcome for each of `plan.slides`, in their order.

    `on_bytes` gets increments, one call at a time. They add up to the size of each slide that
    succeeds, whether it was downloaded, resumed or present.
    """
    if workers < 1:
        raise InputError(f"The number of workers must be at least 1, not {workers}.")
    if not plan.slides:
        return []
    lock = FileLock(folder / STATE_FOLDER / ".lock", timeout=0)
    try:
        (folder / STATE_FOLDER).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise SlidegateError(f"Another fetch is writing to {folder}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Cannot write slides to {folder}: {error.strerror}.") from error

    transfer = _Transfer(folder, on_bytes)
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(transfer.fetch, plan.slides))
    finally:
        transfer.stopping.set()  # After Ctrl-C, running downloads end at their next chunk.
        pool.shutdown(cancel_futures=True)
        lock.release()


class _Transfer:
    def __init__(self, folder: Path, on_bytes: Callable[[int], None]) -> None:
        self.stopping = threading.Event()
        self._folder, self._state = folder, folder / STATE_FOLDER
        self._on_bytes, self._reporting = on_bytes, threading.Lock()
        self._reported: dict[RemoteFile, int] = {}

    def fetch(self, slide: PlannedSlide) -> Outcome:
        try:
            if os.path.lexists(self._folder / slide.name):
                return self._accept_existing(slide)
            return self._download(slide)
        except WrongBytesError as error:
            reason = f"the download was refused: {error}"
        except requests.RequestException as error:
            reason = web.explain(error, slide.files[0].url)
        except OSError as error:
            reason = f"cannot store {slide.name}: {error.strerror}"
        return Outcome(slide.slide_id, "failed", reason)

    def _download(self, slide: PlannedSlide) -> Outcome:
        stage = self._state / f".{key_of(slide.name)}.partial"
        staged = _paths(slide, stage / slide.name)
        with web.new_session() as session:
            for file, path in staged.items():
                if not path.exists():
                    self._download_file(file, stage, path, session)
        # A file staged for an earlier, different plan is not part of this slide.
        if slide.is_folder:
            for stray in set((stage / slide.name).iterdir()) - set(staged.values()):
                stray.unlink()
        try:
            md5s = [self._verified_md5(file, path) for file, path in staged.items()]
        except WrongBytesError:
            shutil.rmtree(stage)
            raise
        destination = self._folder / slide.name
        if os.path.lexists(destination):
            return self._accept_existing(slide)
        (stage / slide.name).rename(destination)
        shutil.rmtree(stage)
        paths = _paths(slide, destination).values()
        return Outcome(slide.slide_id, "downloaded", "", dict(zip(paths, md5s, strict=True)))

    def _download_file(
        self, file: RemoteFile, stage: Path, path: Path, session: requests.Session
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = stage / f".{_identity(file)}.bytes"
        md5 = PartialFile(file, partial, lambda size: self._reach(file, size)).complete(session)
        self._write_receipt(file, partial, md5)
        partial.rename(path)

    def _accept_existing(self, slide: PlannedSlide) -> Outcome:
        destination = self._folder / slide.name
        try:
            md5_by_file = {
                path: self._verified_md5(file, path)
                for file, path in _paths(slide, destination).items()
            }
        except WrongBytesError as error:
            reason = f"{destination} exists, but {error}. Move it away to download it again"
            return Outcome(slide.slide_id, "failed", reason)
        return Outcome(slide.slide_id, "present", "", md5_by_file)

    def _verified_md5(self, file: RemoteFile, path: Path) -> str:
        """Read the file only if it has changed since it was last verified."""
        if not path.is_file():
            raise WrongBytesError(f"the file {file.name} is missing")
        receipt = self._receipt(file, path)
        if not receipt.exists():
            checks.check_size(path.stat().st_size, file)
            digest = Digest(file.checksum)
            digest.read(path)
            checks.verify(path, digest, file)
            self._write_receipt(file, path, digest.md5)
        self._reach(file, path.stat().st_size)
        return receipt.read_text()

    def _receipt(self, file: RemoteFile, path: Path) -> Path:
        status = path.stat()
        return self._state / f".{key_of(_identity(file), status.st_size, status.st_mtime_ns)}.md5"

    def _write_receipt(self, file: RemoteFile, path: Path, md5: str) -> None:
        write_text(self._receipt(file, path), md5)

    def _reach(self, file: RemoteFile, size: int) -> None:
        """Report only new ground, so that starting a file again does not count it twice."""
        if self.stopping.is_set():
            raise CancelledError
        with self._reporting:
            if (gain := size - self._reported.get(file, 0)) > 0:
                self._reported[file] = size
                self._on_bytes(gain)


def _paths(slide: PlannedSlide, place: Path) -> dict[RemoteFile, Path]:
    return {file: place / file.name if slide.is_folder else place for file in slide.files}


def _identity(file: RemoteFile) -> str:
    """A checksum names the bytes wherever they come from, as from a renewed signed URL."""
    return key_of(file.name, file.size, asdict(file.checksum) if file.checksum else file.url)
