"""What the runs of one study share on a cluster's volume, and how they keep apart.

    slidegate/studies/NAME/{features,trials,attempts,split-history,s3-cache,runs/RUN,...}

Trials are named after their inputs and never change once finished, so a link to them will do.
A bag is named after its slide, and a later run replaces it if its own slide of that name differs.
So each run keeps hard links to the bags as they were when it had embedded its slides.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from slidegate.runtime.files import atomic, copy_file
from slidegate.steps.context import Context
from slidegate.study.cluster import Cluster
from slidegate.study.workspace import Workspace

_WAITING = "Waiting for another run of this study"


def new_workspace(cluster: Cluster, study: str, run_id: str) -> Workspace:
    workspace = Workspace.at(cluster.home / "studies" / study / "runs" / run_id)
    _link(workspace.trials, workspace)
    _link(workspace.attempts, workspace)
    _link(workspace.split_memory, workspace)
    _link(workspace.state / "s3-cache", workspace)
    return workspace


@contextmanager
def known_checksums(workspace: Workspace) -> Iterator[None]:
    """By copy, since two runs that hash at once would lock each other out of one database."""
    ours, shared = workspace.checksums, _shared(workspace) / workspace.checksums.name
    if shared.exists() and not ours.exists():
        copy_file(shared, ours)
    try:
        yield
    finally:
        if ours.exists():
            copy_file(ours, shared)


@contextmanager
def turn(context: Context, name: str) -> Iterator[None]:
    """Wait until no other run of the study holds the lock of this name."""
    progress, lock = context.progress, FileLock(_shared(context.workspace) / f"{name}.lock")
    with suppress(Timeout):
        lock.acquire(timeout=0)
    if not lock.is_locked:
        progress.report(_WAITING)
        lock.acquire(poll_interval=1)
        progress.clear(_WAITING)
    try:
        yield
    finally:
        lock.release()


def open_features(workspace: Workspace) -> None:
    """New bags go straight to the shared store, so that a cancelled run loses none."""
    _link(workspace.features, workspace)


def keep_features(workspace: Workspace) -> None:
    if workspace.features.is_symlink():
        with atomic(workspace.features) as links:
            unfinished = shutil.ignore_patterns(".*")
            shutil.copytree(workspace.features, links, ignore=unfinished, copy_function=os.link)
            workspace.features.unlink()


def _shared(workspace: Workspace) -> Path:
    return workspace.folder.parents[1]


def _link(path: Path, workspace: Workspace) -> None:
    target = _shared(workspace) / path.name
    for folder in (target, path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.symlink_to(target)
