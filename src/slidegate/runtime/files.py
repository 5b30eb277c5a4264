"""Atomic writes, checksums and cache keys."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

TEMPORARY_NAMES = ".????????????.tmp*"
"""Matches what `atomic` leaves behind if its process is killed."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or a new folder, renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}")
    try:
        yield temporary
        # Otherwise a power cut could leave the new name on an empty file.
        for file in files_in(temporary):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        remove(temporary)


def remove(path: Path) -> None:
    """Delete a file or a folder, if there is one. Of a link, only the link goes."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def files_in(path: Path) -> list[Path]:
    """The file itself, or every file under the folder; none if there is neither."""
    return sorted(filter(Path.is_file, [path, *path.rglob("*")]))


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as temporary:
        shutil.copyfile(source, temporary)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def stamp_of(path: Path) -> str:
    """Changes whenever the file may have, without reading it.

    `cp -p` keeps the size and the modification time, but no program can set the change time.
    """
    stat = path.stat()
    return f"{path.name}:{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def key_of(*inputs: object) -> str:
    """Return a short, stable name for JSON-like inputs."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


@cache
def code_version(*packages: str) -> str:
    """Hash the source of the named subpackages or modules, or of the whole package."""
    root = Path(__file__).parents[1]
    sources = [
        path
        for package in packages or ["."]
        for path in sorted([root / package, *(root / package).rglob("*")])
        if path.suffix in {".py", ".yaml"}
    ]
    return key_of({path.relative_to(root).as_posix(): file_digest(path) for path in sources})
