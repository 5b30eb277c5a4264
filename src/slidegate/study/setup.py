"""Makes study folders."""

import shutil
from pathlib import Path

from slidegate.errors import InputError, listing, suggest
from slidegate.runtime.files import write_text
from slidegate.study.cohort import is_s3
from slidegate.study.ignoring import keep_out_of_git
from slidegate.study.loading import load_study
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

PRESETS = {path.stem: path for path in Path(__file__).with_name("presets").glob("*.yaml")}
STAGES = Path(__file__).with_name("stages.yaml")

_SETTINGS = {
    ".dvc/config": "[core]\n    no_scm = True\n    analytics = false\n    check_update = false\n",
    # DVC would otherwise search every slide folder for pipelines.
    ".dvcignore": "/*/\n!/data/\n!/reports/\n/data/features/\n",
}


def create_study(workspace: Workspace, preset: str, tables: Path | None = None) -> None:
    """Write a preset as a new study. `tables` holds local copies of the tables that it names."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    require_new(workspace)
    study = load_study(PRESETS[preset])
    paths = {table.path for cohort in study.cohorts.values() for table in cohort.tables.values()}
    copies = {workspace.locate(path): tables / Path(path).name for path in paths} if tables else {}
    if missing := sorted(source.name for source in copies.values() if not source.is_file()):
        raise InputError(f"{tables} lacks {listing(missing)}.")
    write_stages(workspace)
    for target, source in copies.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    shutil.copyfile(PRESETS[preset], workspace.study_file)
    keep_out_of_git(study, workspace)


def require_new(workspace: Workspace) -> None:
    if workspace.study_file.exists():
        raise InputError(f"{workspace.study_file} exists already. Choose another folder.")


def write_stages(workspace: Workspace) -> None:
    stages, path = STAGES.read_text(encoding="utf-8"), workspace.folder / "dvc.yaml"
    present = path.read_text(encoding="utf-8") if path.exists() else ""
    if present and present.splitlines()[0] != stages.splitlines()[0]:
        raise InputError(f"{path} is not Slidegate's. Give the study a folder of its own.")
    if present != stages:
        write_text(path, stages)
    _write_absent(workspace, ".dvc/config", ".dvcignore")


def protect_users_files(study: Study, workspace: Workspace) -> None:
    """A step deletes its outputs before it runs, so nothing of the user's may be there."""
    outputs = [p.resolve() for p in (*workspace.outputs(), workspace.features, workspace.trials)]
    inputs = [
        workspace.locate(path).resolve()
        for cohort in study.cohorts.values()
        for path in (
            cohort.location,
            cohort.features and cohort.features.context,
            cohort.regions and cohort.regions.path,
            *(table.path for table in (*cohort.tables.values(), *study.other_tables.values())),
        )
        if path and not is_s3(path)
    ]
    taken = [path for path in inputs if any(path.is_relative_to(output) for output in outputs)]
    if not (workspace.dvc_lock.exists() or workspace.dvc_cache.exists()):
        taken += [output for output in workspace.outputs() if output.exists()]
    if taken:
        raise InputError(f"Slidegate writes its own results to {taken[0]}. Move that elsewhere.")
    workspace.dvc_cache.mkdir(parents=True, exist_ok=True)  # From now on, the outputs are ours.


def _write_absent(workspace: Workspace, *names: str) -> None:
    for name in names:
        if not (workspace.folder / name).exists():
            write_text(workspace.folder / name, _SETTINGS[name])
