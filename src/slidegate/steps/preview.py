"""Works out what a run would do, without changing the study.

The quick steps, up to the split, really run, in a scratch folder whose files start as links to the
study's. Of the others, only the demand is asked for.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slidegate.backends.ray.session import RayOnDemand
from slidegate.cohorts.manifest import Checksums
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import AuditError, InputError, NotCachedError, SlidegateError, listing
from slidegate.features.store import OK, Entry
from slidegate.runtime.progress import SILENT
from slidegate.steps.context import Context
from slidegate.steps.data.dvc_versions import VERSIONED, use_restored
from slidegate.steps.embed.feature_sets import FeatureSet, distinct_sets
from slidegate.steps.embed.index import index_of, unreadable_slides
from slidegate.steps.embed.slide_jobs import entries_of, slide_jobs
from slidegate.steps.results import AuditResult, StepState
from slidegate.steps.table import Step, all_steps, steps_through
from slidegate.steps.walk import assess, bring_up_to_date, receipt_of_step
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_MOST_BYTES_READ = 2 * 10**9


class Plan(Section):
    steps: list[StepState]
    error: str = ""
    """Why a run would stop at the last of these steps."""
    unread_files: int = 0
    """New or touched files that were too large to read here. They count as changed."""

    @property
    def exit_code(self) -> int:
        return InputError.exit_code if self.error else 0


def plan_run(study: Study, workspace: Workspace) -> Plan:
    """Return what `run` would do in each step, and why."""
    with previewed(study, workspace) as context:
        return plan_in(context)


@contextmanager
def previewed(study: Study, workspace: Workspace) -> Iterator[Context]:
    """Yield a context in which steps read the study's results, but write to a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        preview = Workspace(Path(scratch), original=workspace.folder)
        shared = [workspace.features, workspace.trials, workspace.state / "mlflow.json"]
        for path in [*workspace.outputs(), *shared, *workspace.receipts.glob("*.json")]:
            if path.exists():
                link = preview.folder / path.relative_to(workspace.folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        checksums = Checksums(preview.checksums, most_bytes=_MOST_BYTES_READ)
        if workspace.checksums.exists():
            shutil.copyfile(workspace.checksums, preview.checksums)
        yield Context(study, preview, SILENT, RayOnDemand(), checksums)


@contextmanager
def current(last: str, study: Study, workspace: Workspace, *, restored: bool) -> Iterator[Context]:
    """Yield a context for reading a step's results, unless they are of other data or settings."""
    with previewed(study, workspace) as context:
        steps = steps_through(last, study)
        if restored:
            use_restored(context)
        for step in steps:
            if step not in VERSIONED:
                receipt = receipt_of_step(step, context)
                if why := receipt.objections(
                    step.demand(context).inputs, context.checksums.of_file
                ):
                    raise InputError(
                        f"There is no current result ({why[0]}). Run the step '{last}'."
                    )
            elif not restored:
                try:
                    bring_up_to_date(step, context)
                except InputError as error:
                    raise InputError(_described(error, context.workspace)) from None
        yield context


def plan_in(context: Context) -> Plan:
    states: dict[str, StepState] = {}
    error = ""
    for step in all_steps(context.study):
        try:
            states[step.name] = _foreseen(step, states, context)
        except NotCachedError as absent:
            states[step.name] = StepState(step=step.name, reasons=[str(absent)], certain=False)
        except SlidegateError as failure:
            states[step.name] = StepState(step=step.name, reasons=["it would stop the run"])
            error = _described(failure, context.workspace)
            break
    unread = len(context.checksums.unread)
    return Plan(steps=list(states.values()), error=error, unread_files=unread)


def _foreseen(step: Step, earlier: dict[str, StepState], context: Context) -> StepState:
    due = {name for name, state in earlier.items() if state.is_due}
    # What has yet to be downloaded, or a new tissue classifier, gives keys that are not known.
    if "tissue" in due or not all(state.certain for state in earlier.values()):
        return StepState(step=step.name, reasons=["it follows from the step before"], certain=False)
    if step in VERSIONED:
        return bring_up_to_date(step, context)
    if step.name == "promote" and "gate" in due:
        reasons = ["the candidate may pass"] * (context.study.promotion == "auto")
        return StepState(step=step.name, reasons=reasons, certain=not reasons)
    if step.name == "gate" and "train" in due:
        return StepState(step=step.name, reasons=["the sweep will be new"])
    state = assess(step, step.demand(context), context)
    if step.name == "embed" and state.is_due:
        _assume_embedded(context)
    if step.name == "compare" and "train" in due:
        return state.model_copy(update={"reasons": ["the sweep will be new"]})
    return state


def hoped_for(features: FeatureSet, context: Context) -> dict[str, Entry]:
    """The entries that the slides without one are expected to get.

    A slide that was unreadable last time is tried again, but is expected to stay so.
    """
    jobs, real = slide_jobs(context), context.workspace.real
    stored = entries_of(features, jobs, context.study)
    failed = set(unreadable_slides(real).itertuples(index=False, name=None))
    return {
        job.slide_id: Entry.model_construct(
            slide_id=job.slide_id,
            status="unreadable" if (features.key, job.slide_id, job.input_key) in failed else OK,
            slide_checksum=job.checksum,
            input_key=job.input_key,
        )
        for job in jobs
        if job.slide_id not in stored
    }


def _assume_embedded(context: Context) -> None:
    """Write the feature index as it is expected to be, unless that is as it stands."""
    study, workspace, jobs = context.study, context.workspace, slide_jobs(context)
    entries = {
        s: entries_of(s, jobs, study) | hoped_for(s, context) for s in distinct_sets(context)
    }
    index, decisive = (
        index_of(entries, list(study.cohorts), workspace),
        ["features", "slide_id", "status", "input_key"],
    )
    with suppress(FileNotFoundError, ValueError, KeyError):
        if (
            load_csv(workspace.feature_index)[decisive].to_numpy().tolist()
            == index[decisive].to_numpy().tolist()
        ):
            return
    save_csv(index, workspace.feature_index)


def _described(failure: SlidegateError, preview: Workspace) -> str:
    if isinstance(failure, AuditError):
        checks = listing(error.check for error in AuditResult.read(preview).audit.errors)
        return f"The audit finds errors: {checks}. `slidegate validate` lists them."
    return str(failure).replace(str(preview.folder), str(preview.original))
