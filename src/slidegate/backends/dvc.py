"""The study's data stages and their versions. DVC runs without git, so it commits nothing."""

import os
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, ReproductionError
from dvc.repo import Repo

from slidegate.errors import SlidegateError
from slidegate.study.cohort import is_s3
from slidegate.study.setup import write_stages
from slidegate.study.workspace import Workspace

_REMOTE = "study"


class StageError(SlidegateError):
    """A stage's command failed. It may have left the reason."""


def reproduce(workspace: Workspace, stage: str) -> None:
    """Run one stage, unless nothing that it depends on has changed."""
    with _repository(workspace) as repository:
        try:
            repository.reproduce(f"dvc.yaml:{stage}", single_item=True, run_cache=False)
        except ReproductionError as error:
            raise StageError(f"The {stage} stage failed. See {workspace.log}.") from error


def push(workspace: Workspace, remote: str, stages: list[str]) -> None:
    with _repository(workspace, remote) as repository:
        repository.push([f"dvc.yaml:{stage}" for stage in stages], remote=_REMOTE)


def bring_back(workspace: Workspace, lock: Path, remote: str | None, stages: list[str]) -> None:
    """Make the outputs of these stages what an earlier dvc.lock says that they were."""
    targets = [f"dvc.yaml:{stage}" for stage in stages]
    own = workspace.folder / "dvc.lock"
    previous = own.read_bytes() if own.exists() else b"schema: '2.0'\nstages: {}\n"
    own.write_bytes(lock.read_bytes())
    try:
        with _repository(workspace, remote) as repository:
            if remote:
                repository.fetch(targets, remote=_REMOTE)
            repository.checkout(targets, force=True)
    except SlidegateError:
        own.write_bytes(previous)
        raise


@contextmanager
def _repository(workspace: Workspace, remote: str | None = None) -> Iterator[Any]:
    write_stages(workspace)
    # The stages call our own script, whose folder is not on the PATH of an inactive environment.
    scripts = sysconfig.get_path("scripts")
    if not os.environ["PATH"].startswith(scripts + os.pathsep):
        os.environ["PATH"] = scripts + os.pathsep + os.environ["PATH"]
    os.environ["DVC_SITE_CACHE_DIR"] = str(workspace.state / "dvc")
    config: dict[str, Any] = {"core": {"no_scm": True, "check_update": False, "analytics": False}}
    if remote:
        url = remote if is_s3(remote) else str(workspace.locate(remote))
        config["remote"] = {_REMOTE: {"url": url}}
    try:
        with chdir(workspace.folder), Repo(str(workspace.folder), config=config) as repository:
            yield repository
    except DvcException as error:
        raise SlidegateError(f"DVC: {error} {error.__cause__ or ''}".strip()) from error
