"""Reads a study file and its `--set` overrides."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slidegate.errors import InputError
from slidegate.study.base import problems_of
from slidegate.study.learning import IMPORTED, Model, keys_ignored_by
from slidegate.study.overrides import with_value
from slidegate.study.schema import Study
from slidegate.study.unused import unused_settings
from slidegate.study.user_code import read_code
from slidegate.study.variants import OF_ONE_NETWORK
from slidegate.study.yaml_text import parse_yaml

_KEY_SHOWN = 80


def load_study(path: Path, overrides: Sequence[str] = ()) -> Study:
    """Read and check a study file, after applying overrides such as `training.seed=1`."""
    if not path.is_file():
        raise InputError(f"There is no study at {path}. Make one with `slidegate init`.")
    settings = parse_yaml(path.read_bytes(), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold keys such as 'name', 'labels' and 'cohorts'.")
    settings = _without_own_keys(settings, overrides)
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
    overridden = {override.partition("=")[0].strip() for override in overrides}
    try:
        study = Study.model_validate(settings)
    except ValidationError as error:
        problems = problems_of(error)
    else:
        study = _without_default_encoder(_after_another_model(study, overridden))
        if not (problems := list(unused_settings(study))):
            return _with_code(study, path.parent)
    raise InputError("\n".join(f"{path.name}: {problem}" for problem in problems))


def _without_own_keys(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """When `--set` names another model or encoder, drop what the file gives for its own."""
    given = {
        key.strip(): text.strip("\"' ") for key, _, text in (o.partition("=") for o in overrides)
    }
    for section, keys in OF_ONE_NETWORK.items():
        own, name = settings.get(section), given.get(f"{section}.name")
        if name and isinstance(own, dict) and own.get("name", name) != name:
            settings = settings | {section: {k: v for k, v in own.items() if k not in keys}}
    return settings


def _with_code(study: Study, folder: Path) -> Study:
    """A study that was sent to a cluster has brought its code along."""
    code = {}
    for name in study.own_classes:
        # Predicting needs none of it. The steps that do need it read it again, for the error.
        with suppress(InputError):
            code[name] = study.code.get(name) or read_code(name, folder)
    return study.model_copy(update={"code": code})


def _after_another_model(study: Study, overridden: set[str]) -> Study:
    """When `--set` chooses another model, drop the file's settings that this model ignores."""
    if not overridden & {"model.name", "model.fusion"}:
        return study
    ignored = keys_ignored_by(study.model.name, study.model.fusion)
    left = {key for key in ignored if f"model.{key}" not in overridden}
    return study.model_copy(update={"model": Model(**study.model.model_dump(exclude=left))})


def _without_default_encoder(study: Study) -> Study:
    """Imported features have whichever encoder made them, unless the study names one."""
    if not study.imports_features or "name" in study.encoder.model_fields_set:
        return study
    return study.model_copy(update={"encoder": study.encoder.model_copy(update={"name": IMPORTED})})
