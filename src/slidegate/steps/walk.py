"""Walks the table of steps, and runs each one whose demand is not met."""

from collections.abc import Sequence
from pkgutil import resolve_name

from slidegate.backends.ray.cluster import require_room, usable_cpus
from slidegate.errors import InputError
from slidegate.runtime.files import remove
from slidegate.steps.context import Context
from slidegate.steps.data.dvc_versions import VERSIONED, record_in_dvc, use_restored
from slidegate.steps.demands import Demand
from slidegate.steps.receipts import Receipt
from slidegate.steps.results import StepState
from slidegate.steps.table import STEPS, Step, steps_through


def run_through(last: str, context: Context, *, restored: bool = False) -> list[StepState]:
    """Bring a step up to date, after those that it needs. Returns what each of them did.

    With `restored`, the labels and splits are those that `restore` brought back.
    """
    study = context.study
    steps = steps_through(last, study)
    if last == "tissue" and study.tissue is None:
        raise InputError("The study has no `tissue` section.")
    trains = any(step.name in ("tissue", "train") for step in steps)
    if trains and study.compute.address is None:  # Before hours of embedding, not after.
        require_room(study.compute.workers, usable_cpus())
    if restored:
        use_restored(context)
        steps = [step for step in steps if step not in VERSIONED]
    return run_steps(steps, context)


def run_steps(steps: Sequence[Step], context: Context) -> list[StepState]:
    """Bring these steps up to date, and have DVC record the data once it is all there."""
    states, staged = [], [step for step in steps if step.stage]
    for step in steps:
        states.append(bring_up_to_date(step, context))
        if staged and step is staged[-1]:
            record_in_dvc(staged, context)
    return states


def bring_up_to_date(step: Step, context: Context) -> StepState:
    """Run one step unless its results still hold. The steps before it must be up to date."""
    progress, receipt = context.progress, receipt_of_step(step, context)
    if step is STEPS["version"]:
        _call(step, context)
        demand = step.demand(context)
        if (state := assess(step, demand, context)).is_due:
            receipt.write(demand.inputs, demand.outputs, context.checksums.of_file)
        return state

    demand = step.demand(context)
    if not (state := assess(step, demand, context)).is_due:
        if demand.outputs:
            progress.finish(step.title, "up to date")
        return state
    receipt.withdraw()
    for output in demand.outputs:
        remove(output)
    _call(step, context)
    if demand.outputs:
        receipt.write(demand.inputs, demand.outputs, context.checksums.of_file)
    return state


def assess(step: Step, demand: Demand, context: Context) -> StepState:
    """The one rule: a step is due if its receipt no longer holds, or if a result is lacking."""
    reasons = list(demand.reasons)
    if demand.outputs:
        receipt = receipt_of_step(step, context)
        reasons = receipt.objections(demand.inputs, context.checksums.of_file) + reasons
    lacking = {kind: list(names) for kind, names in demand.lacking.items() if names}
    return StepState(step=step.name, reasons=reasons, makes=lacking)


def _call(step: Step, context: Context) -> None:
    """The one place where a step's module, with its heavy libraries, is imported."""
    context.progress.report(step.title)
    note = resolve_name(f"slidegate.steps.{step.function}")(context)
    context.ray.free_gpus()
    context.progress.finish(step.title, note or "")


def receipt_of_step(step: Step, context: Context) -> Receipt:
    workspace = context.workspace
    return Receipt(workspace.receipts / f"{step.name}.json", workspace.folder)
