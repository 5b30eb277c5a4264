"""How a component calls its step: plainly on this machine, with more around it in a pod."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from slidegate.cluster import relay
from slidegate.study.cohort import is_s3
from slidegate.study.workspace import Workspace

P = ParamSpec("P")
R = TypeVar("R")


def begin(study: str, run_id: str) -> str:
    """Version the data of a folder or a submission, and return the folder for the later steps."""
    from slidegate.steps.data import old as data

    if not is_s3(study):
        relay.call(data.version_data, study)
        return study
    from slidegate.cluster import pods, shared_stores

    workspace = pods.receive(study, run_id)
    with pods.attending(workspace, "version_data"), shared_stores.known_checksums(workspace):
        data.version_data(workspace)
    return str(workspace.folder)


def call(
    step: Callable[Concatenate[Workspace, P], R], study: str, *args: P.args, **kwargs: P.kwargs
) -> R:
    workspace = Workspace.at(study)
    if not workspace.submission.exists():
        return relay.call(step, study, *args, **kwargs)
    from slidegate.cluster import pods

    with pods.attending(workspace, step.__name__):
        return step(workspace, *args, **kwargs)


def call_on_ray(step: Callable[[Workspace], object], study: str) -> None:
    """For a step that uses `ray_cluster`. In a pod, it goes to the GPUs as a Ray job."""
    workspace = Workspace.at(study)
    if not workspace.submission.exists():
        relay.call(step, study)
        return
    from slidegate.cluster import pods, ray_launch

    with pods.attending(workspace, step.__name__):
        ray_launch.launch(step, workspace)
