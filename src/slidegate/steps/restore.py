"""Brings back the data version that a run used."""

import shutil
import tempfile
from pathlib import Path

from slidegate.backends import dvc
from slidegate.backends.mlflow import open_store
from slidegate.errors import InputError, SlidegateError
from slidegate.steps.data import VERSIONED_STAGES
from slidegate.steps.results import Restoration
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def restore(workspace: Workspace, study: Study, run_id: str) -> Restoration:
    """Replace data/ with the run's tables, manifest, labels and splits. The originals stay."""
    with open_store(study, workspace) as store, tempfile.TemporaryDirectory() as scratch:
        wanted = store.get_run(run_id).tags.get("data_version")
        if wanted is None:
            raise InputError(f"Run {run_id} is not one of Slidegate's: it has no data version.")
        lock, params = (
            store.download(run_id, n, Path(scratch)) for n in ("dvc.lock", "params.json")
        )
        remote = study.remote or Study.model_validate_json(params.read_bytes()).remote
        try:
            dvc.bring_back(workspace, lock, remote, VERSIONED_STAGES)
        except SlidegateError as error:
            where = (
                f"neither this folder's cache nor {remote}"
                if remote
                else "no `remote`, nor the cache,"
            )
            raise SlidegateError(
                f"Data version {wanted} is lost: {where} has all of it. {error}"
            ) from error
        shutil.copyfile(params, workspace.params)
    if (found := workspace.data_version()) != wanted:
        raise SlidegateError(f"The restored data is version {found}, not the run's {wanted}.")
    return Restoration(data_version=wanted, folder=workspace.data)
