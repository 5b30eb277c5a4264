"""The `compare` step: scores every variant, now that the candidate is fixed, and reports."""

import shutil

from slidegate.errors import InputError
from slidegate.runtime import progress
from slidegate.runtime.files import code_version, file_digest, key_of
from slidegate.steps.results import Comparison, Sweep
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ACTIVITY = "Comparing"
_REPORT = "report.html"


def compare(workspace: Workspace) -> Comparison:
    progress.report(_ACTIVITY)
    study, sweep, path = (
        workspace.resolved_study(),
        Sweep.read(workspace),
        Comparison.path(workspace),
    )
    files = [
        file_digest(p) for p in (workspace.feature_index, workspace.attributes, workspace.audit)
    ]
    key = key_of(sweep.model_dump(exclude={"trained"}), files, study.strata, code_version())
    report = path.with_name(_REPORT)
    if not path.exists() or Comparison.read(workspace).key != key:
        from slidegate.steps.sweep.compare import compare_variants  # Slow to import.

        shutil.rmtree(path.parent, ignore_errors=True)
        standings = compare_variants(study, workspace, sweep, path.parent)
        result = Comparison(key=key, candidate=sweep.candidate, cohorts=standings, report=report)
        _record(result, study, workspace, sweep.run_id)
    progress.finish(_ACTIVITY)
    return Comparison.read(workspace).model_copy(update={"report": report})


def newest_comparison(study: Study, workspace: Workspace) -> Comparison:
    """From MLflow alone: the folder needs nothing but the study file."""
    from slidegate.backends.mlflow.store import open_store
    from slidegate.steps.sweep.tracking import COMPARED, newest_sweep

    with open_store(study, workspace) as store:
        run = newest_sweep(store, **COMPARED)
        if run is None:
            raise InputError(f"No sweep of '{study.name}' on {study.mlflow} has been compared yet.")
        folder = workspace.cluster_reports(run.id)
        folder.mkdir(parents=True, exist_ok=True)
        stored = store.download(run.id, Comparison.path(workspace).name, folder)
        report = store.download(run.id, _REPORT, folder)
        newer = (newest_sweep(store) or run).id != run.id
    note = f"MLflow run {run.id}" + "; a newer sweep has not been compared" * newer
    progress.finish("Fetching the comparison", note)
    return Comparison.model_validate_json(stored.read_bytes()).model_copy(update={"report": report})


def _record(result: Comparison, study: Study, workspace: Workspace, run_id: str) -> None:
    from slidegate.backends.mlflow.store import open_store
    from slidegate.steps.sweep.tracking import COMPARED

    path = Comparison.path(workspace)
    try:
        result.write(workspace)
        with open_store(study, workspace) as store:
            store.log_files(run_id, [path])
            store.set_tags(run_id, COMPARED)
    except BaseException:
        path.unlink(missing_ok=True)  # With it, a retry would take the step for done.
        raise
