"""A user's own class, as `my_mil.py:MyMIL` or `package.module:MyMIL`, with its source.

The source is read once, with the study. From then on it travels as text: into keys, to workers and
clusters, and inside a packaged model. So what runs is always what was hashed.
"""

import ast
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tokenize import open as open_source
from typing import Annotated, Any

from pydantic import AfterValidator, StringConstraints

from slidegate.errors import InputError
from slidegate.runtime.files import key_of
from slidegate.study.base import Section

_FILE = re.compile(r"(?P<place>.+\.py):(?P<name>[^\W\d]\w*)")
_MODULE = re.compile(r"(?P<place>(?!hf_hub:)[^\W\d][\w.]*):(?P<name>[^\W\d]\w*)")
_MOST_BYTES = 2 * 10**6


def _typed(value: Any) -> Any:
    """A study's values are read as text. A class expects numbers and truth values."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, str):
        if value.lower() in {"true", "false"}:
            return value.lower() == "true"
        if re.fullmatch(r"[-+]?(0|[1-9]\d*)", value):
            return int(value)
        if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?", value):
            return float(value)
    try:
        json.dumps(value)
    except TypeError:
        raise ValueError("arguments are numbers, text, lists or mappings of these") from None
    return value


Arguments = Annotated[dict[str, Any], AfterValidator(_typed)]
_SourceName = Annotated[str, StringConstraints(pattern=r"^([\w-]+/)*[\w-]+\.py$")]


class Code(Section):
    """A class, and the source files that make it up."""

    module: str
    name: str
    files: dict[_SourceName, list[str]]
    """The lines of each file, so that a person can read them in a model's JSON."""

    @property
    def key(self) -> str:
        return key_of(self.model_dump())

    @property
    def libraries(self) -> set[str]:
        """The top-level modules that it imports and does not hold."""
        held = {re.split(r"[/.]", name)[0] for name in self.files}
        return {name for lines in self.files.values() for name in _imported(lines)} - held


def names_a_class(name: str) -> bool:
    return bool(_FILE.fullmatch(name) or _MODULE.fullmatch(name))


def read_code(name: str, folder: Path) -> Code:
    """Read the class's file, found from `folder`, and whatever it imports from beside it."""
    if found := _FILE.fullmatch(name):
        path = folder / Path(found["place"]).expanduser()
        if not path.is_file():
            raise InputError(f"{name}: there is no file {path}.")
        if not re.fullmatch(r"[\w-]+", path.stem):
            raise InputError(f"{name}: use only letters, digits, _ and - in the file's name.")
        if path.parent != folder and any(line.startswith("from .") for line in _lines(path)):
            module = f"{path.parent.name}.{path.stem}"  # It imports from its folder, as a package.
            return Code(module=module, name=found["name"], files=_sources(path.parent, beside=True))
        return Code(module=path.stem, name=found["name"], files=_sources(path, beside=True))
    found = _MODULE.fullmatch(name)
    assert found is not None
    package = found["place"].partition(".")[0]
    if (spec := find_spec(package)) is None or not (spec.origin or "").endswith(".py"):
        raise InputError(
            f"{name}: no Python module '{package}' is installed. For a file beside the study, "
            f"write {package}.py:{found['name']}."
        )
    path = Path(str(spec.origin))
    root = path.parent if spec.submodule_search_locations else path
    return Code(module=found["place"], name=found["name"], files=_sources(root, beside=False))


def _sources(start: Path, *, beside: bool) -> dict[str, list[str]]:
    """Read a file or a package and, with `beside`, its neighbours as they are imported."""
    folder, files, waiting, size = start.parent, {}, [start], 0
    while waiting:
        root = waiting.pop()
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            name = path.relative_to(folder).as_posix()
            if name in files or not re.fullmatch(r"[\w/-]+\.py", name):
                continue
            if (size := size + path.stat().st_size) > _MOST_BYTES:
                raise InputError(
                    f"{root} has over {_MOST_BYTES // 10**6} MB of source, too much for a model "
                    "to carry. Install it, and name a small file of your own that imports it."
                )
            files[name] = _lines(path)
            for module in _imported(files[name]) if beside else []:
                waiting += filter(Path.exists, [folder / f"{module}.py"])
                waiting += filter(Path.is_dir, [folder / module])
    return files


def _lines(path: Path) -> list[str]:
    try:
        with open_source(path) as file:
            ast.parse(text := file.read(), path.name)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}.") from None
    return text.split("\n")


def _imported(lines: list[str]) -> Iterator[str]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("\n".join(lines))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names = [node.module]
            yield from {name.partition(".")[0] for name in names} - sys.stdlib_module_names
