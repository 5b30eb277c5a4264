"""What a RayJob's pods have to say: the job's log, and why a pod is not running."""

import time
from collections.abc import Iterator
from typing import Any

from slidegate.backends.kuberay.spec import JOB_LABEL, SUBMITTER, RayJob

REQUEST_SECONDS = 20
_OVERLAP_SECONDS = 60
_ORDINARY = {"ContainerCreating", "PodInitializing", "Completed", "Error"}


class Pods:
    """Watches the pods of one RayJob."""

    def __init__(self, core_api: Any, job: RayJob) -> None:
        self._api, self._job = core_api, job
        self._shown: set[str] = set()
        self._read_at = time.monotonic()
        self.troubles: list[str] = []

    def look(self) -> None:
        """Print the new lines of the job's log, and any new trouble with a pod."""
        pods = self._api.list_namespaced_pod(
            self._job.namespace,
            label_selector=f"{JOB_LABEL}={self._job.name}",
            _request_timeout=REQUEST_SECONDS,
        ).items
        self.troubles = [f"Pod {p.metadata.name}: {why}" for p in pods for why in _troubles(p)]
        for trouble in self.troubles:
            self._show_once(trouble, trouble)
        for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp):
            if pod.spec.containers[0].name == SUBMITTER and pod.status.phase != "Pending":
                self._show_log(pod.metadata.name)

    def _show_log(self, pod: str) -> None:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        now = time.monotonic()
        try:
            log = self._api.read_namespaced_pod_log(
                pod,
                self._job.namespace,
                container=SUBMITTER,
                timestamps=True,
                since_seconds=int(now - self._read_at) + _OVERLAP_SECONDS,
                _preload_content=False,  # The client would parse a log that looks like JSON.
                _request_timeout=REQUEST_SECONDS,
            ).data
        except (ApiException, HTTPError) as error:
            # The job may be well although its log is out of reach.
            note = f"The log of {pod} cannot be read now: {getattr(error, 'reason', error)}"
            self._show_once(pod, note)
            return
        self._read_at = now
        for line in log.decode(errors="replace").split("\n")[:-1]:
            self._show_once(line, line.partition(" ")[2])

    def _show_once(self, key: str, text: str) -> None:
        if key not in self._shown:
            self._shown.add(key)
            print(text, flush=True)


def _troubles(pod: Any) -> Iterator[str]:
    status = pod.status
    if status.reason:
        yield _sentence(status)
    for condition in status.conditions or []:
        if condition.type == "PodScheduled" and condition.status == "False":
            yield _sentence(condition)
    for container in (status.init_container_statuses or []) + (status.container_statuses or []):
        state = container.state.waiting or container.state.terminated
        if state and state.reason and state.reason not in _ORDINARY:
            yield _sentence(state)


def _sentence(state: Any) -> str:
    return ": ".join(filter(None, [state.reason, state.message]))
