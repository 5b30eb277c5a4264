"""What a task's pod needs on a cluster."""

from typing import Any

from slidegate.runtime.privacy import SWITCHES
from slidegate.steps.table import SCORING, Step
from slidegate.study.cluster import Cluster

_RETRIES = 2


def place(task: Any, step: Step, cluster: Cluster) -> None:
    from kfp import kubernetes

    size = step.pod
    task.set_container_image(cluster.image)
    if cluster.image_pull_secret:
        kubernetes.set_image_pull_secrets(task, [cluster.image_pull_secret])
    task.set_cpu_request(str(size.cpus)).set_cpu_limit(str(size.cpus))
    task.set_memory_request(f"{size.memory_gb}Gi").set_memory_limit(f"{size.memory_gb}Gi")
    kubernetes.mount_pvc(task, cluster.volume.claim, cluster.volume.path)
    # Libraries would otherwise start a thread for each of the node's cores.
    threads = {"OMP_NUM_THREADS": str(size.cpus)}
    for name, value in (cluster.environment | SWITCHES | threads).items():
        task.set_env_variable(name, value)

    secrets = [
        (cluster.mlflow.secret, ["MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"]),
        (cluster.s3.secret, ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]),
    ]
    if step.needs_ray:
        secrets.append((cluster.ray.secret, ["RAY_AUTH_TOKEN"]))
    if step.needs_ray or size is SCORING:  # The gate loads the champion's encoder.
        secrets.append((cluster.hub_secret, ["HF_TOKEN"]))
    for secret, keys in secrets:
        if secret:
            kubernetes.use_secret_as_env(task, secret, {key: key for key in keys})

    # Time for its own job, and for that of one submission ahead of it.
    seconds = round(3600 * (size.hours or 2 * cluster.ray.hours + 1))
    kubernetes.set_timeout(task, seconds)
    # Argo counts `backoff_max_duration` from the first attempt, and ends a retry when it is up.
    task.set_retry(_RETRIES, "30s", backoff_max_duration=f"{(_RETRIES + 1) * seconds}s")
