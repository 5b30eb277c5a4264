"""Data versions: DVC records each one, and `restore` brings one back."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import atomic, copy_file, files_in, key_of, remove
from slidegate.steps.context import Context
from slidegate.steps.data.split_memory import refuse_edited_splits
from slidegate.steps.receipts import Receipt
from slidegate.steps.results import Restoration
from slidegate.steps.table import STEPS, Stage, Step, steps_through
from slidegate.study.schema import Study
from slidegate.study.setup import write_stages
from slidegate.study.workspace import Workspace

VERSIONED = [STEPS[name] for name in ("version", "validate", "split")]
"""The steps whose outputs make up a data version."""


def record_in_dvc(steps: Sequence[Step], context: Context) -> None:
    """Have DVC keep the outputs of these steps, and push them to the remote, unless it has."""
    study, workspace = context.study, context.workspace
    write_stages(workspace)
    receipt = Receipt(workspace.receipts / "dvc.json", workspace.folder)
    recorded = (receipt.read() or ({}, {}))[0]
    if receipt.objections(recorded) or not (workspace.dvc_cache / "files").exists():
        recorded = {}
    wanted = {stage.name: _key_of(stage, context) for stage in _stages(steps)}
    due = [name for name, key in wanted.items() if recorded.get(name) != key]
    pushed = []
    if study.remote and any(stage.pushes for stage in _stages(steps)):
        needed = [earlier for step in steps for earlier in steps_through(step.name, study)]
        pushed = list(dict.fromkeys(stage.name for stage in _stages(needed)))
        wanted[f"pushed {steps[-1].name}"] = key_of(study.remote, wanted)
    if wanted.items() <= recorded.items():
        return
    from slidegate.backends import dvc

    dvc.commit(workspace, due)
    if study.remote and pushed:
        dvc.push(workspace, study.remote, pushed)
    receipt.write(recorded | wanted, [workspace.dvc_lock, workspace.folder / "dvc.yaml"])


def restore(run_id: str, context: Context) -> Restoration:
    """Put the run's tables, manifest, labels and splits in data/, and keep a copy of them."""
    from slidegate.backends import dvc
    from slidegate.backends.mlflow.store import open_store

    study, workspace = context.study, context.workspace
    refuse_edited_splits(context)
    with open_store(study, workspace) as store, tempfile.TemporaryDirectory() as scratch:
        tags = store.get_run(run_id).tags
        if (wanted := tags.get("data_version")) is None or "workspace" not in tags:
            raise InputError(f"Run {run_id} is not a sweep or a trial of Slidegate's.")
        lock = store.download(run_id, workspace.dvc_lock.name, Path(scratch))
        params = store.download(run_id, workspace.params.name, Path(scratch))
        remote = study.remote or Study.model_validate_json(params.read_bytes()).remote
        try:
            dvc.bring_back(workspace, lock, remote, [stage.name for stage in _stages(VERSIONED)])
        except SlidegateError as error:
            places = f"this folder's cache or {remote}" if remote else "this folder's cache"
            raise SlidegateError(f"Data version {wanted} is not in {places}. {error}") from error
        copy_file(params, workspace.params)
    if (found := workspace.data_version()) != wanted:
        raise SlidegateError(f"The restored data is version {found}, not the run's {wanted}.")
    with atomic(workspace.restored) as copy:
        for path in _restorable(workspace):
            _copy(path, copy / path.name)
        Receipt(copy / "receipt.json", copy).write({}, list(copy.iterdir()))
        remove(workspace.restored)
    return Restoration(data_version=wanted, folder=workspace.data)


def restored_key(workspace: Workspace) -> str:
    """Tells one restored data version from another."""
    return key_of(Receipt(workspace.restored / "receipt.json", workspace.restored).read())


def use_restored(context: Context) -> None:
    """Put the restored data back in place, provided that the study reads it as its run did."""
    workspace = context.workspace
    copy, params = workspace.restored, workspace.restored / workspace.params.name
    if Receipt(copy / "receipt.json", copy).objections({}):
        raise InputError(f"{copy} does not hold a whole data version. Run `slidegate restore`.")
    then = _meaning(Study.model_validate_json(params.read_bytes()))
    for name, value in _meaning(context.study).items():
        if value != then[name]:
            raise InputError(
                f"The study's {name} differ from those of the restored run, which are in "
                f"{params}. Change them back to use its data."
            )
    refuse_edited_splits(context)
    for path in _restorable(workspace):
        remove(path)
        _copy(copy / path.name, path)


def _stages(steps: Sequence[Step]) -> list[Stage]:
    return [step.stage for step in steps if step.stage]


def _key_of(stage: Stage, context: Context) -> str:
    """Covers all that `dvc status` looks at."""
    workspace = context.workspace
    paths = [workspace.stage_keys, *(workspace.folder / p for p in (*stage.reads, *stage.writes))]
    files = [file for path in paths for file in files_in(path)]
    return key_of(
        {str(f.relative_to(workspace.folder)): context.checksums.of_file(f) for f in files}
    )


def _restorable(workspace: Workspace) -> list[Path]:
    outputs = [workspace.folder / path for stage in _stages(VERSIONED) for path in stage.writes]
    return [*outputs, workspace.params, workspace.dvc_lock]


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile)
    else:
        copy_file(source, target)


def _meaning(study: Study) -> dict[str, object]:
    return {
        "labels": study.labels,
        # A cluster's run has its own paths to the same tables.
        "split settings": (study.split.model_dump(exclude={"table"}), len(study.split.table)),
        "outlines": {name: c.regions and c.regions.choice for name, c in study.cohorts.items()},
        "cohorts": {name: cohort.role for name, cohort in study.cohorts.items()},
        "strata": set(study.table_columns),
    }
