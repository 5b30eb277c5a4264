"""Runs a user's source. Two versions of one module can be in use at once, as at the gate."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from slidegate.errors import InputError
from slidegate.runtime.files import write_text
from slidegate.study.user_code import Code

_PREFIX = "slidegate-code-"
_loaded: dict[str, tuple[Any, TemporaryDirectory[str]]] = {}


def class_of(code: Code) -> Any:
    """Import the class from the source that `code` holds, whatever is on the disk by now."""
    if code.key not in _loaded:
        folder = TemporaryDirectory(prefix=_PREFIX)
        for name, lines in code.files.items():
            write_text(Path(folder.name, name), "\n".join(lines))
        with _importing_from(Path(folder.name)), blamed_on(code):
            module = import_module(code.module)
        if not hasattr(module, code.name):
            raise InputError(f"{code.module} has no class {code.name}.")
        _loaded[code.key] = getattr(module, code.name), folder
    return _loaded[code.key][0]


@contextmanager
def blamed_on(code: Code) -> Iterator[None]:
    """Report an error in a user's code with its file and line."""
    try:
        yield
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if _PREFIX in f.filename]
        place = [f" in {Path(frame.filename).name}, line {frame.lineno}" for frame in frames[-1:]]
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{code.name} failed{''.join(place)}. {cause}") from error


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Put the folder's modules before any others of their names, and forget them afterwards."""
    names = {path.stem for path in folder.iterdir()}

    def set_aside() -> dict[str, ModuleType]:
        return {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in names}

    others = set_aside()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        set_aside()
        sys.modules.update(others)
