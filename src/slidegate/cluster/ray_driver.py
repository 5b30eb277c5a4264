"""The entrypoint of a Ray job: `python -m slidegate.cluster.ray_driver MODULE:STEP FOLDER`."""

import json
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock, Timeout

from slidegate.cluster import relay, shared_stores
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime import progress
from slidegate.runtime.files import code_version
from slidegate.steps.data import old as data
from slidegate.steps.sweep import train
from slidegate.study.workspace import Workspace

if TYPE_CHECKING:
    from slidegate.steps.sweep.ensembles import Ensemble

_SCORING = "Scoring the external cohorts"


def pod_lock(workspace: Workspace) -> BaseFileLock:
    """Held by the pod that waits for the job, and released however that pod ends."""
    return FileLock(workspace.state / "pod.lock")


def work(workspace: Workspace, step: Callable[[Workspace], object]) -> None:
    with shared_stores.turn(workspace, "work"), shared_stores.known_checksums(workspace):
        step(workspace)
        if step is data.embed:
            shared_stores.keep_features(workspace)
        elif step is train.train:
            _score_external_cohorts(workspace)


def _drive(workspace: Workspace, step: str) -> None:
    if json.loads(workspace.code_version.read_bytes()) != code_version():
        raise InputError(
            "The Ray cluster has another Slidegate than the image. Give both the same."
        )
    try:
        with pod_lock(workspace).acquire(timeout=0):
            raise SlidegateError(
                "The job cannot see its pod's lock. The volume must share file locks among nodes."
            )
    except Timeout:
        threading.Thread(target=_end_with_pod, args=[workspace], daemon=True).start()
    work(workspace, pkgutil.resolve_name(step))


def _end_with_pod(workspace: Workspace) -> None:
    with pod_lock(workspace).acquire(poll_interval=1):
        print("The pod that waited for this job is gone.", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


def _score_external_cohorts(workspace: Workspace) -> None:
    """While there are GPUs. A trial keeps its scores, which the comparison and the gate read."""
    from slidegate.backends.ray.cluster import ray_cluster
    from slidegate.steps.sweep.ensembles import plan_sweep

    study = workspace.resolved_study()
    ensembles = [own for own in plan_sweep(study, workspace).values() if own.finished]
    trials = [ensemble.only(trial) for ensemble in ensembles for trial in ensemble.trials]
    if not (external := study.named("external")):
        return
    progress.report(_SCORING)
    with ray_cluster(study.compute.address, study.compute.gpus) as cluster:
        cpus, gpus = cluster.cpus // (cluster.gpus or len(trials)), min(cluster.gpus, 1)
        for _, error in cluster.spread(partial(_score, external), trials, cpus=cpus, gpus=gpus):
            if error:
                raise error
    progress.finish(_SCORING)


def _score(cohorts: list[str], trial: "Ensemble") -> None:
    trial.external(cohorts)


if __name__ == "__main__":
    target, folder = sys.argv[1:]
    if not Workspace.at(folder).submission.exists():
        sys.exit(f"The Ray cluster does not see {folder}. Mount the volume there on every node.")
    relay.call(_drive, folder, target)
