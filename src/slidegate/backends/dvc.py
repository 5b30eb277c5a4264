"""The study's data stages and their versions. DVC runs without git, so it commits nothing."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import yaml
from dvc.exceptions import DvcException
from dvc.repo import Repo

from slidegate.errors import SlidegateError
from slidegate.runtime.files import copy_file
from slidegate.runtime.privacy import environment
from slidegate.study.cohort import is_s3
from slidegate.study.setup import write_stages
from slidegate.study.workspace import Workspace

_REMOTE = "study"


def commit(workspace: Workspace, stages: list[str]) -> None:
    """Copy the outputs of these stages into DVC's cache, and note their versions in dvc.lock."""
    try:
        yaml.safe_load(workspace.dvc_lock.read_bytes())
    except (FileNotFoundError, yaml.YAMLError):
        workspace.dvc_lock.unlink(missing_ok=True)  # A damaged one is written anew.
    with _repository(workspace) as repository:
        for stage in stages:
            repository.commit(f"dvc.yaml:{stage}", force=True, relink=False)


def push(workspace: Workspace, remote: str, stages: list[str]) -> None:
    with _repository(workspace, remote) as repository:
        repository.push([f"dvc.yaml:{stage}" for stage in stages], remote=_REMOTE)


def bring_back(workspace: Workspace, lock: Path, remote: str | None, stages: list[str]) -> None:
    """Make the outputs of these stages what an earlier dvc.lock says that they were."""
    targets = [f"dvc.yaml:{stage}" for stage in stages]
    present = workspace.dvc_lock
    previous = present.read_bytes() if present.exists() else b"schema: '2.0'\nstages: {}\n"
    copy_file(lock, present)
    try:
        with _repository(workspace, remote) as repository:
            if remote:
                repository.fetch(targets, remote=_REMOTE)
            repository.checkout(targets, force=True)
    except SlidegateError:
        present.write_bytes(previous)
        raise


@contextmanager
def _repository(workspace: Workspace, remote: str | None = None) -> Iterator[Any]:
    write_stages(workspace)
    logging.getLogger("dvc").setLevel(logging.WARNING)
    config: dict[str, Any] = {"core": {"no_scm": True, "check_update": False, "analytics": False}}
    if remote:
        url = remote if is_s3(remote) else str(workspace.locate(remote))
        config["remote"] = {_REMOTE: {"url": url}}
    try:
        with (
            environment({"DVC_SITE_CACHE_DIR": str(workspace.state / "dvc")}),
            chdir(workspace.folder),
            Repo(str(workspace.folder), config=config) as repository,
        ):
            yield repository
    except DvcException as error:
        raise SlidegateError(f"DVC: {error} {error.__cause__ or ''}".strip()) from error
