"""What a RayJob holds, in the terms of KubeRay 1.6."""

import hashlib
import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from slidegate.runtime.privacy import SWITCHES

GROUP, VERSION, PLURAL = "ray.io", "v1", "rayjobs"
JOB_LABEL = "slidegate/ray-job"
"""A label on every pod of a job. The network policies select pods by it."""
SUBMITTER = "submitter"
USER = 1000
HOME = "/home/slidegate"
"""The home folder in the image. It holds the file that stops Ray's metadata look-ups."""

_GPU = "nvidia.com/gpu"
_LONGEST_NAME = 47  # KubeRay's limit.
_SECONDS_FOR_LAST_LOGS = 60
# The head runs the entrypoint and no tasks.
_HEAD_CPUS, _HEAD_MEMORY = 2, "8Gi"


@dataclass(frozen=True, kw_only=True)
class Pod:
    name: str
    uid: str


@dataclass(frozen=True, kw_only=True)
class RayJob:
    """A command, and the Ray cluster that exists for it. The command joins the address "auto"."""

    name_prefix: str
    """Lower-case letters, digits and hyphens, starting with a letter."""
    namespace: str
    image: str
    entrypoint: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    """Kubernetes secrets, each of whose keys becomes an environment variable."""
    volume_claim: str
    mount_path: str
    workers: int
    cpus: int
    """The number of CPUs of each worker. `memory` and `gpus` are per worker too."""
    memory: str
    gpus: int = 0
    node_selector: Mapping[str, str] = field(default_factory=dict)
    """The labels of the nodes on which the workers may run."""
    image_pull_secrets: Sequence[str] = ()
    deadline_seconds: int
    start_seconds: int = 3600
    """How long the pods may take to be scheduled and to start."""
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: Pod
    """The pod that waits for the job. KFP gives it KFP_POD_NAME and KFP_POD_UID."""

    @property
    def name(self) -> str:
        """A name that every attempt at the same work shares, so that two never run at once."""
        work = [list(self.entrypoint), dict(self.environment), dict(self.labels), self.volume_claim]
        key = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:12]
        return f"{self.name_prefix[: _LONGEST_NAME - len(key) - 1]}-{key}"


def manifest(job: RayJob, active_seconds: int) -> dict[str, Any]:
    """Return the RayJob resource to send to Kubernetes, which ends it after `active_seconds`."""
    worker = _ray_pod(job, "worker", job.cpus, job.memory, job.gpus)
    worker["spec"]["nodeSelector"] = dict(job.node_selector)
    if job.gpus:
        worker["spec"]["tolerations"] = [{"key": _GPU, "operator": "Exists"}]
    submitter = _pod(job, SUBMITTER, {"cpu": "500m", "memory": "1Gi"}, {})
    submitter["spec"]["restartPolicy"] = "Never"
    owner = {"apiVersion": "v1", "kind": "Pod", "name": job.owner.name, "uid": job.owner.uid}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "RayJob",
        "metadata": {"name": job.name, "labels": dict(job.labels), "ownerReferences": [owner]},
        "spec": {
            # Kubernetes expands $(NAME) in the submitter's command before its shell reads it.
            # Each $ is inside single quotes here, where '' adds nothing and breaks that pattern.
            "entrypoint": shlex.join(job.entrypoint).replace("$", "$''"),
            "submissionMode": "K8sJobMode",
            "submitterPodTemplate": submitter,
            "backoffLimit": 0,
            "activeDeadlineSeconds": active_seconds,
            "shutdownAfterJobFinishes": True,
            "ttlSecondsAfterFinished": _SECONDS_FOR_LAST_LOGS,
            "rayClusterSpec": {
                # The operator makes a token for this cluster alone, and gives it to its pods.
                "authOptions": {"mode": "token"},
                "rayVersion": version("ray"),
                "headGroupSpec": {
                    "rayStartParams": {"num-cpus": "0", "num-gpus": "0"},
                    "template": _ray_pod(job, "head", _HEAD_CPUS, _HEAD_MEMORY, 0),
                },
                "workerGroupSpecs": [
                    {
                        "groupName": "workers",
                        "replicas": job.workers,
                        "minReplicas": job.workers,
                        "maxReplicas": job.workers,
                        "rayStartParams": {"num-cpus": str(job.cpus), "num-gpus": str(job.gpus)},
                        "template": worker,
                    }
                ],
            },
        },
    }


def _ray_pod(job: RayJob, name: str, cpus: int, memory: str, gpus: int) -> dict[str, Any]:
    resources = {"cpu": str(cpus), "memory": memory} | ({_GPU: str(gpus)} if gpus else {})
    pod = _pod(job, name, resources, job.environment)
    pod["spec"]["volumes"] = [
        {"name": "studies", "persistentVolumeClaim": {"claimName": job.volume_claim}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    pod["spec"]["containers"][0] |= {
        "envFrom": [{"secretRef": {"name": secret}} for secret in job.secrets],
        "volumeMounts": [
            {"name": "studies", "mountPath": job.mount_path},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
        ],
    }
    return pod


def _pod(
    job: RayJob, name: str, resources: dict[str, str], environment: Mapping[str, str]
) -> dict[str, Any]:
    variables = {**environment, **SWITCHES, "HOME": HOME}
    container = {
        "name": name,
        "image": job.image,
        # Kubernetes would expand $(NAME); it reads $$ as $.
        "env": [{"name": key, "value": text.replace("$", "$$")} for key, text in variables.items()],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        # Istio's sidecar would break Ray's connections, and keep the submitter from finishing.
        "metadata": {
            "labels": {**job.labels, JOB_LABEL: job.name, "sidecar.istio.io/inject": "false"}
        },
        "spec": {
            "containers": [container],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": secret} for secret in job.image_pull_secrets],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }
