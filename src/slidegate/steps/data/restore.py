"""Brings back the data version that a run used."""

import shutil
import tempfile
from pathlib import Path

from slidegate.backends import dvc
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import file_digest, key_of, write_text
from slidegate.steps.data import VERSIONED_STAGES
from slidegate.steps.results import Restoration
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def restore(workspace: Workspace, study: Study, run_id: str) -> Restoration:
    """Replace data/ with the run's tables, manifest, labels and splits. The originals stay."""
    from slidegate.backends.mlflow.store import open_store

    with open_store(study, workspace) as store, tempfile.TemporaryDirectory() as scratch:
        tags = store.get_run(run_id).tags
        if (wanted := tags.get("data_version")) is None or "workspace" not in tags:
            raise InputError(f"Run {run_id} is not a sweep or a trial of Slidegate's.")
        lock = store.download(run_id, "dvc.lock", Path(scratch))
        params = store.download(run_id, "params.json", Path(scratch))
        remote = study.remote or Study.model_validate_json(params.read_bytes()).remote
        try:
            dvc.bring_back(workspace, lock, remote, VERSIONED_STAGES)
        except SlidegateError as error:
            places = f"this folder's cache or {remote}" if remote else "this folder's cache"
            raise SlidegateError(f"Data version {wanted} is not in {places}. {error}") from error
        shutil.copyfile(params, workspace.params)
    if (found := workspace.data_version()) != wanted:
        raise SlidegateError(f"The restored data is version {found}, not the run's {wanted}.")
    write_text(_record(workspace), workspace.params.read_text(encoding="utf-8"))
    return Restoration(data_version=wanted, folder=workspace.data)


def require_restored(workspace: Workspace, study: Study) -> None:
    """Refuse unless data/ is as `restore` left it, and today's study reads it as the run's did."""
    files = (workspace.labels, workspace.manifest, workspace.splits, workspace.attributes)
    if not (all(path.exists() for path in files) and _record(workspace).exists()):
        raise InputError("data/ does not hold restored data. Run `slidegate restore` first.")
    then = _meaning(Study.model_validate_json(_record(workspace).read_bytes()))
    for name, value in _meaning(study).items():
        if value != then[name]:
            raise InputError(
                f"The study's {name} differ from those of the restored run, which are in "
                f"{_record(workspace)}. Change them back to use its data."
            )


def _meaning(study: Study) -> dict[str, object]:
    return {
        "labels": study.labels,
        "split settings": study.split,
        "cohorts": {name: cohort.role for name, cohort in study.cohorts.items()},
        "strata": set(study.table_columns),
    }


def _record(workspace: Workspace) -> Path:
    """Named after the data, so that it no longer counts once a stage has changed any of it."""
    key = key_of(workspace.data_version(), file_digest(workspace.attributes))
    return workspace.state / f"restored-{key}.json"
