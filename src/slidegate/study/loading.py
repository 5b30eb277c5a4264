"""Reads a study file and its `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from slidegate.errors import InputError
from slidegate.study.base import problems_of
from slidegate.study.overrides import with_value
from slidegate.study.schema import Study
from slidegate.study.yaml_text import parse_yaml

_KEY_SHOWN = 80


def load_study(path: Path, overrides: Sequence[str] = ()) -> Study:
    """Read and check a study file, after applying overrides such as `training.seed=1`."""
    if not path.is_file():
        raise InputError(f"There is no study at {path}. Make one with `slidegate init`.")
    settings = parse_yaml(path.read_bytes(), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold keys such as 'name', 'labels' and 'cohorts'.")
    for override in overrides:
        keys, equals, text = override.partition("=")
        if not (keys and equals):
            raise InputError(f"--set {override}: write it as key=value, as in training.seed=1.")
        origin = f"--set {keys[:_KEY_SHOWN]}{'...' * (len(keys) > _KEY_SHOWN)}"
        value = parse_yaml(text, origin)
        try:
            settings = with_value(settings, keys.strip(), value)
        except ValueError as error:
            raise InputError(f"{origin}: {error}.") from None
    try:
        return Study.model_validate(settings)
    except ValidationError as error:
        raise InputError(
            "\n".join(f"{path.name}: {problem}" for problem in problems_of(error))
        ) from None
