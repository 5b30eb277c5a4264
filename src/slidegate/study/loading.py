"""Reads a study file and its `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slidegate.errors import InputError
from slidegate.study.schema import Study
from slidegate.study.yaml_text import parse_yaml

# Sections that may be written as one word, and the key that the word stands for.
_SHORTHANDS = {"labels": "base", "encoder": "name", "table": "path", "features": "path"}


def load_study(path: Path, overrides: Sequence[str] = ()) -> Study:
    if not path.is_file():
        raise InputError(f"There is no study at {path}. Make one with `slidegate init`.")
    settings = parse_yaml(path.read_bytes(), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold keys such as 'name', 'labels' and 'cohorts'.")
    for override in overrides:
        keys, equals, text = override.partition("=")
        if not (keys and equals):
            raise InputError(f"--set {override}: write it as key=value, as in training.seed=1.")
        value = parse_yaml(text, f"--set {keys}")
        settings = _with_value(settings, keys.strip().split("."), value, parent="")
    try:
        return Study.model_validate(settings)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem) for problem in error.errors())
        raise InputError("\n".join(f"{path.name}: {problem}" for problem in problems)) from None


def _with_value(node: Any, keys: list[str], value: Any, parent: str) -> Any:
    """Return a changed copy: YAML anchors may share one node among several cohorts."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(node, list):
        if not (key.isdecimal() and int(key) < len(node)):
            raise InputError(f"--set: '{parent}' has {len(node)} entries, counted from 0: no {key}.")
        return [_with_value(x, rest, value, key) if n == int(key) else x for n, x in enumerate(node)]
    if isinstance(node, str) and parent in _SHORTHANDS:
        node = {_SHORTHANDS[parent]: node}
    section = node if isinstance(node, dict) else {}
    return section | {key: _with_value(section.get(key), rest, value, key)}


def _describe(problem: ErrorDetails) -> str:
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] == "model_type":
        message = "expected keys and values here"
    elif problem["type"] != "value_error" and isinstance(problem["input"], str):
        message += f", not '{problem['input']}'"
    return f"{where}: {message}" if where else message
