"""Sends a heavy step from its pod to Ray, and waits for it."""

import os

from slidegate.backends.kuberay import jobs as kuberay
from slidegate.backends.ray import jobs as ray_jobs
from slidegate.cluster import ray_driver, relay, shared_stores
from slidegate.cluster.submission import Submission
from slidegate.runtime.privacy import SWITCHES
from slidegate.steps.context import Context
from slidegate.steps.embed.feature_sets import distinct_sets
from slidegate.steps.table import STEPS, Step
from slidegate.study.cluster import Cluster


def launch(step: Step, context: Context) -> None:
    """Run the step as a Ray job or, if it has nothing for Ray's workers to do, in this pod."""
    workspace, progress = context.workspace, context.progress
    # Waiting here holds no GPU. The job has a lock of its own, since it can outlive this pod.
    with shared_stores.turn(context, "pod"):
        if step is STEPS["embed"]:
            shared_stores.open_features(workspace)
        with shared_stores.known_checksums(workspace):
            has_work = _has_work_for_ray(step, context)
        if not has_work:
            ray_driver.work(step, context)
            return
        activity = f"Ray job: {step.name}"
        progress.report(activity)
        with relay.receiving(workspace), ray_driver.pod_lock(workspace):
            try:
                _run_job(step, context, Submission.read(workspace).cluster)
            finally:
                list(workspace.state.iterdir())  # Makes NFS notice a failure that the job left.
        progress.clear(activity)


def _has_work_for_ray(step: Step, context: Context) -> bool:
    """Also fetches the networks' weights, so that a gated one fails before a GPU is asked for."""
    if step is STEPS["embed"] and context.study.imports_features:
        return False
    if step is not STEPS["train"]:
        return any(step.demand(context).lacking.values())
    # Its job also scores the trials, and embeds for a champion that reads other bags.
    tracked, ours = context.tracked(), {features.key for features in distinct_sets(context)}
    rivals = [tracked.sweep(version.run_id) for version in tracked.champions()[:2]]
    lacking = [
        *step.demand(context).lacking.values(),
        *STEPS["compare"].demand(context).lacking.values(),
    ]
    return any(lacking) or any(not run or run.tags.get("features") not in ours for run in rivals)


def _run_job(step: Step, context: Context, cluster: Cluster) -> None:
    workspace, ray = context.workspace, cluster.ray
    arguments = [step.name, str(workspace.folder), str(context.progress.events)]
    entrypoint = ["python", "-m", ray_driver.__name__, *arguments]
    environment, seconds = cluster.environment | SWITCHES, round(3600 * ray.hours)
    if ray.address:
        ray_jobs.run_job(ray.address, entrypoint, environment, seconds)
        return
    job = kuberay.RayJob(
        name_prefix=f"slidegate-{step.name}",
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
