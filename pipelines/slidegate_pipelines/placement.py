"""What a task's pod needs on a cluster. None asks for a GPU: Ray's pods do."""

from dataclasses import dataclass
from typing import Any

from slidegate.runtime.privacy import SWITCHES
from slidegate.study.cluster import Cluster

_RETRIES = 2


@dataclass(frozen=True)
class Size:
    cpus: int
    memory_gb: int
    hours: int | None
    """None for a pod that waits for a Ray job."""


HASHING = Size(cpus=4, memory_gb=4, hours=96)
AUDITING = Size(cpus=1, memory_gb=4, hours=2)
WAITING = Size(cpus=1, memory_gb=4, hours=None)
SCORING = Size(cpus=4, memory_gb=16, hours=24)
SMALL = Size(cpus=1, memory_gb=2, hours=1)


def place(task: Any, size: Size, cluster: Cluster) -> None:
    from kfp import kubernetes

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
    if size is WAITING:
        secrets.append((cluster.ray.secret, ["RAY_AUTH_TOKEN"]))
    if size in (WAITING, SCORING):  # The gate loads the champion's encoder.
        secrets.append((cluster.hub_secret, ["HF_TOKEN"]))
    for secret, keys in secrets:
        if secret:
            kubernetes.use_secret_as_env(task, secret, {key: key for key in keys})

    # Time for its own job, and for that of one submission ahead of it.
    seconds = round(3600 * (size.hours or 2 * cluster.ray.hours + 1))
    kubernetes.set_timeout(task, seconds)
    # Argo counts `backoff_max_duration` from the first attempt, and ends a retry when it is up.
    task.set_retry(_RETRIES, "30s", backoff_max_duration=f"{(_RETRIES + 1) * seconds}s")
