"""Atomic writes, checksums and cache keys."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or a new folder, renamed to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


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
