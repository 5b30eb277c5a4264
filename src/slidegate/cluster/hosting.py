"""How a Kubeflow component runs its step: in a pod, or in a rehearsal on this machine."""

from slidegate.backends.mlflow.tracked import read_tracked
from slidegate.cluster import pods, ray_launch, shared_stores
from slidegate.cluster.rehearsal import Rehearsal, rehearsing
from slidegate.cluster.submission import Submission
from slidegate.steps.release.results import GateResult
from slidegate.steps.table import STEPS
from slidegate.steps.walk import run_steps
from slidegate.study.cohort import is_s3
from slidegate.study.workspace import Workspace


def begin(study: str, run_id: str) -> str:
    """Return the folder in which the steps work. A submission's s3:// address gets a new one."""
    return str(pods.receive(study, run_id).folder) if is_s3(study) else study


def perform(name: str, folder: str) -> None:
    """Bring the named step up to date."""
    step, workspace = STEPS[name], Workspace.at(folder)
    if not workspace.submission.exists():
        with rehearsing(workspace) as context:
            run_steps([step], context)
        return
    with pods.reporting(workspace, name) as context:
        if step.needs_ray:
            ray_launch.launch(step, context)
        else:
            with shared_stores.known_checksums(workspace):
                run_steps([step], context)


def may_promote(folder: str) -> bool:
    """Whether the candidate has passed, and need not wait for a person."""
    workspace = Workspace.at(folder)
    handed = (Submission if workspace.submission.exists() else Rehearsal).read(workspace)
    tracked = read_tracked(handed.study, workspace)
    return GateResult.read(workspace).as_things_stand(tracked, handed.study).promote_now
