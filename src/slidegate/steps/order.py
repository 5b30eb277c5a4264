"""Runs one step after those that it depends on."""

from importlib import import_module

from slidegate.steps.data import old as data
from slidegate.steps.data.restore import require_restored
from slidegate.steps.results import SplitResult
from slidegate.study.base import Section
from slidegate.study.workspace import Workspace

_MODEL_STEPS = ["train", "compare", "gate"]


def run_through(last: str, workspace: Workspace, *, restored: bool = False) -> Section:
    """With `restored`, the labels, manifest and splits in data/ are taken as they are."""
    result: Section
    if last == "tissue":  # It needs no slides and no labels.
        data.resolve(workspace)
        return _step("tissue", "train_classifier", workspace)
    if restored:
        data.resolve(workspace)
        require_restored(workspace, workspace.resolved_study())
        result = SplitResult.read(workspace)
    else:
        data.version_data(workspace)
        result = data.validate(workspace, to_train=last != "embed")
        if last == "validate":
            return result
        if last != "embed":  # A few slides, to try things out, are too few to split.
            result = data.split(workspace)
    if last == "split":
        return result
    if workspace.resolved_study().tissue:
        _step("tissue", "train_classifier", workspace)
    result = data.embed(workspace)
    for name in _MODEL_STEPS[: _MODEL_STEPS.index(last) + 1] if last in _MODEL_STEPS else []:
        result = _step(name, name, workspace)
    return result


def _step(module: str, function: str, workspace: Workspace) -> Section:
    """By name, so that a command imports only the steps that it reaches."""
    result: Section = getattr(import_module(f"slidegate.steps.{module}"), function)(workspace)
    return result
