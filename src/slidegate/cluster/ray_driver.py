"""The entrypoint of a Ray job: `python -m slidegate.cluster.ray_driver STEP FOLDER EVENTS`."""

import os
import signal
import sys
import threading
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from slidegate.cluster import pods, relay, shared_stores
from slidegate.cluster.submission import Submission, release
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context
from slidegate.steps.release.standing import rival_of
from slidegate.steps.results import Sweep
from slidegate.steps.sweep.ensembles import plan_sweep
from slidegate.steps.sweep.scores import lacking_scores, score_all
from slidegate.steps.table import STEPS, Step
from slidegate.steps.walk import run_steps
from slidegate.study.workspace import Workspace


def pod_lock(workspace: Workspace) -> BaseFileLock:
    """Held by the pod that waits for the job, and released however that pod ends."""
    return FileLock(workspace.state / "pod.lock")


def work(step: Step, context: Context) -> None:
    """Run a step that writes to what the study's runs share, when no other run is doing so."""
    workspace = context.workspace
    with shared_stores.turn(context, "work"), shared_stores.known_checksums(workspace):
        run_steps([step], context)
        if step is STEPS["embed"]:
            shared_stores.keep_features(workspace)
        elif step is STEPS["train"]:
            _prepare_the_gate(context)


def _prepare_the_gate(context: Context) -> None:
    """Score the trials and embed for the champion now, because the later pods have no GPU."""
    from slidegate.backends.mlflow.store import open_store
    from slidegate.steps.release.champion import embed_for_champion

    study, workspace, sweep = context.study, context.workspace, Sweep.read(context.workspace)
    ensembles = [plan_sweep(context)[name] for name in sweep.models]
    if lacking_scores(ensembles, study):
        context.ray.cluster()
        score_all(ensembles, context)
        context.ray.free_gpus()
    with open_store(study, workspace) as store:
        if rival := rival_of(sweep.model_key, store.tracked(), study):
            embed_for_champion(rival, store, context)


def drive(step: Step, workspace: Workspace, progress: Progress) -> None:
    """Do the step's work, for as long as its pod waits for it."""
    if Submission.read(workspace).slidegate != release():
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
    with pods.context_of(workspace, progress, on_ray=True) as context:
        work(step, context)


def _end_with_pod(workspace: Workspace) -> None:
    with pod_lock(workspace).acquire(poll_interval=1):
        print("The pod that waited for this job is gone.", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    name, folder, events = sys.argv[1:]
    if not Workspace.at(folder).submission.exists():
        sys.exit(f"The Ray cluster does not see {folder}. Mount the volume there on every node.")
    with relay.sending(Workspace.at(folder)):
        drive(STEPS[name], Workspace.at(folder), Progress(Path(events)))
