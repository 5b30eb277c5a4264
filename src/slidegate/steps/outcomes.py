"""Runs a step, or all of them, and reads back the result for the user."""

from collections.abc import Sequence

from slidegate.errors import InputError, suggest
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import TissueResult
from slidegate.steps.release.results import GateResult
from slidegate.steps.results import (
    AuditResult,
    Comparison,
    EmbedResult,
    RunResult,
    SplitResult,
    StepState,
    Sweep,
)
from slidegate.steps.table import all_steps
from slidegate.steps.walk import run_through
from slidegate.study.base import Section

_RESULTS = {
    "validate": AuditResult.read,
    "split": SplitResult.read,
    "tissue": TissueResult.read,
    "embed": EmbedResult.read,
    "train": Sweep.read,
    "compare": Comparison.read,
    "gate": GateResult.read,
}


def run_all(context: Context, *, restored: bool = False) -> RunResult:
    """Bring every step up to date."""
    return run_result(
        context, run_through(all_steps(context.study)[-1].name, context, restored=restored)
    )


def run_step(name: str, context: Context, *, restored: bool = False) -> Section:
    """Bring one step up to date, after those that it needs, and return its result."""
    if name not in _RESULTS:
        raise InputError(f"There is no step '{name}' to run alone. {suggest(name, _RESULTS)}")
    result = result_of(name, context, run_through(name, context, restored=restored))
    if isinstance(result, AuditResult):
        result.require_clean(to_train=True)
    return result


def result_of(name: str, context: Context, done: Sequence[StepState] = ()) -> Section:
    """Read a step's stored result, and bring up to date what can change without the step."""
    result: Section = _RESULTS[name](context.workspace)
    if isinstance(result, Sweep) and done:
        trained = [n for state in done if state.step == name for n in state.makes.get("trials", [])]
        return result.model_copy(update={"trained": len(trained)})
    if isinstance(result, Comparison):  # The study may have been moved.
        report = result.path(context.workspace).with_name(result.report.name)
        return result.model_copy(update={"report": report})
    if isinstance(result, GateResult):
        return result.as_things_stand(context.tracked(), context.study)
    return result


def run_result(context: Context, done: Sequence[StepState] = ()) -> RunResult:
    parts = {"audit": "validate", "slides": "embed", "sweep": "train", "comparison": "compare"}
    results = {
        part: result_of(name, context, done) for part, name in (parts | {"gate": "gate"}).items()
    }
    return RunResult.model_validate(results | {"folder": context.workspace.folder, "steps": done})
