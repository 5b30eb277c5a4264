"""Sends a heavy step from its pod to Ray, and waits for it."""

import os
from collections.abc import Callable

from slidegate.backends.kuberay import jobs as kuberay
from slidegate.backends.ray import jobs as ray_jobs
from slidegate.cluster import ray_driver, relay, shared_stores
from slidegate.cluster.submission import Submission
from slidegate.runtime import progress
from slidegate.runtime.privacy import SWITCHES
from slidegate.steps.data import old as data
from slidegate.steps.embed import tissue
from slidegate.steps.embed.feature_sets import feature_sets
from slidegate.steps.embed.slide_jobs import slide_jobs
from slidegate.study.cluster import Cluster
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def launch(step: Callable[[Workspace], object], workspace: Workspace) -> None:
    # Waiting here holds no GPU. The job has a lock of its own, since it can outlive this pod.
    with shared_stores.turn(workspace, "pod"):
        if step is data.embed:
            shared_stores.open_features(workspace)
        if not _needs_ray(step, workspace):
            ray_driver.work(workspace, step)
            return
        activity = f"Ray job: {step.__name__}"
        progress.report(activity)
        with relay.receiving(workspace), ray_driver.pod_lock(workspace):
            try:
                _run_job(step, workspace, Submission.read(workspace).cluster)
            finally:
                list(workspace.state.iterdir())  # Makes NFS notice a failure that the job left.
        progress.clear(activity)


def _needs_ray(step: Callable[[Workspace], object], workspace: Workspace) -> bool:
    study = workspace.resolved_study()
    if step is data.embed:
        return _has_slides_to_embed(study, workspace)
    return not (step is tissue.train_classifier and study.tissue and study.tissue.model)


def _has_slides_to_embed(study: Study, workspace: Workspace) -> bool:
    """Also fetches the encoders' weights, so that a gated one fails before a GPU is asked for."""
    jobs, internal = slide_jobs(study, workspace), study.named("internal")
    return any(
        len(
            own.store.lookup_all(
                (j.slide_id, j.input_key, own.views if j.cohort in internal else 1) for j in jobs
            )
        )
        < len(jobs)
        for own in set(feature_sets(study, workspace).values())
        if own.extraction
    )


def _run_job(step: Callable[[Workspace], object], workspace: Workspace, cluster: Cluster) -> None:
    target, ray = f"{step.__module__}:{step.__name__}", cluster.ray
    entrypoint = ["python", "-m", ray_driver.__name__, target, str(workspace.folder)]
    events = {progress.EVENTS_VARIABLE: os.environ[progress.EVENTS_VARIABLE]}
    environment, seconds = cluster.environment | SWITCHES | events, round(3600 * ray.hours)
    if ray.address:
        ray_jobs.run_job(ray.address, entrypoint, environment, seconds)
        return
    job = kuberay.RayJob(
        name_prefix=f"slidegate-{step.__name__.replace('_', '-')}",
        namespace=cluster.namespace,
        image=cluster.image,
        image_pull_secrets=list(filter(None, [cluster.image_pull_secret])),
        entrypoint=entrypoint,
        environment=environment,
        secrets=list(filter(None, [cluster.mlflow.secret, cluster.s3.secret, cluster.hub_secret])),
        volume_claim=cluster.volume.claim,
        mount_path=cluster.volume.path,
        workers=ray.workers,
        cpus=ray.cpus,
        memory=f"{ray.memory_gb}Gi",
        gpus=ray.gpus,
        node_selector=ray.node_selector,
        deadline_seconds=seconds,
        labels={"slidegate/kubeflow-run": workspace.folder.name},
        owner=kuberay.Pod(name=os.environ["KFP_POD_NAME"], uid=os.environ["KFP_POD_UID"]),
    )
    kuberay.run_ray_job(job)
