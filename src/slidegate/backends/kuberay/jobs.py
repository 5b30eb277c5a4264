"""Runs a command as a KubeRay RayJob, and sees to it that the job does not outlive its caller."""

import json
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_fixed

from slidegate.backends.kuberay.pods import REQUEST_SECONDS, Pods
from slidegate.backends.kuberay.spec import GROUP, PLURAL, VERSION, Pod, RayJob, manifest
from slidegate.backends.outages import keep_trying
from slidegate.errors import SlidegateError
from slidegate.runtime.interrupts import interrupt_on_sigterm

__all__ = ["Pod", "RayJob", "run_ray_job"]

T = TypeVar("T")

POLL_SECONDS = 5.0
OUTAGE_SECONDS = 300.0
LEASE_SECONDS = 600
"""Argo keeps a pod that was killed, and with it whatever that pod owns. So the job's deadline is
set only this far ahead, and is moved on for as long as its caller lives."""
_REMOVAL_SECONDS = 20.0  # Within the 30 s that Kubernetes leaves between SIGTERM and SIGKILL.
_ENDED = {"Complete", "Failed", "ValidationFailed"}


class _RefusedError(SlidegateError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Kubernetes refused a request for the Ray job: {message}")
        self.status = status


def run_ray_job(job: RayJob) -> None:
    """Print the job's log until it ends. Call from the main thread: SIGTERM acts as Ctrl-C."""
    running = _Running(job)
    before = signal.getsignal(signal.SIGTERM)
    interrupt_on_sigterm()
    try:
        running.create()
        running.follow()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It is being removed already.
        running.remove()
        signal.signal(signal.SIGTERM, before)


class _Running:
    def __init__(self, job: RayJob) -> None:
        from kubernetes import client

        connection = _connect()
        self.job, self.started, self.exists = job, time.monotonic(), False
        self.api = client.CustomObjectsApi(connection)
        self.pods = Pods(client.CoreV1Api(connection), job)

    def create(self) -> None:
        """Create the job, replacing any of an earlier attempt: both would write to the study."""
        body = manifest(self.job, min(LEASE_SECONDS, self.job.deadline_seconds))
        create = partial(self._request, self.api.create_namespaced_custom_object, body)
        replacing = Retrying(
            retry=retry_if_exception(_name_is_taken),
            before_sleep=lambda _: self._delete(OUTAGE_SECONDS),
            wait=wait_fixed(POLL_SECONDS),
            stop=stop_after_delay(self.job.start_seconds),
        )
        try:
            # Otherwise an older KubeRay would drop the fields it lacks, authentication too.
            replacing(self._patiently, partial(create, field_validation="Strict"))
        except RetryError:
            raise SlidegateError(
                f"An earlier Ray job, {self.job.name}, cannot be removed."
            ) from None
        except _RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise SlidegateError(
                    f"The cluster has no namespace {self.job.namespace}, or no KubeRay."
                ) from error
            raise
        self.started, self.exists = time.monotonic(), True
        print(f"Started the Ray job {self.job.name}.", flush=True)

    def follow(self) -> None:
        job, has_run = self.job, False
        while True:
            found = self._read()
            status, elapsed = found.get("status", {}), time.monotonic() - self.started
            self._patiently(self.pods.look)
            if status.get("jobDeploymentStatus") in _ENDED:
                break
            if elapsed > job.deadline_seconds:
                raise self._failure(f"passed its deadline of {job.deadline_seconds:,} s.")
            has_run = has_run or bool(status.get("jobStatus"))
            if not has_run and elapsed > job.start_seconds:
                raise self._failure(f"did not start in {job.start_seconds:,} s.", *_delays(status))
            self._renew(found["spec"]["activeDeadlineSeconds"], elapsed)
            time.sleep(POLL_SECONDS)
        # A job that someone stopped is "Complete" too.
        if (status["jobDeploymentStatus"], status.get("jobStatus")) != ("Complete", "SUCCEEDED"):
            reason = status.get("reason") or status.get("jobStatus")
            raise self._failure(f"failed ({reason}).", status.get("message", ""))

    def remove(self) -> None:
        try:
            self._delete(_REMOVAL_SECONDS)
        except SlidegateError as error:
            if self.exists:
                print(f"{self.job.name} is left to end at its deadline. {error}", flush=True)

    def _read(self) -> Any:
        get = partial(self._request, self.api.get_namespaced_custom_object, self.job.name)
        try:
            return self._patiently(get)
        except _RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                raise self._failure("was deleted before it finished.") from error
            raise

    def _renew(self, current: int, elapsed: float) -> None:
        limit = self.job.deadline_seconds
        if current < min(elapsed + LEASE_SECONDS * 0.9, limit):
            patch = self.api.patch_namespaced_custom_object
            change = {"spec": {"activeDeadlineSeconds": min(round(elapsed) + LEASE_SECONDS, limit)}}
            self._patiently(partial(self._request, patch, self.job.name, change))

    def _delete(self, patience: float) -> None:
        delete = partial(self._request, self.api.delete_namespaced_custom_object, self.job.name)
        try:
            # In the foreground, so that the name is free only when the pods have gone.
            self._patiently(partial(delete, propagation_policy="Foreground"), patience)
        except _RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def _request(self, method: Callable[..., T], *arguments: object, **options: object) -> T:
        place = (GROUP, VERSION, self.job.namespace, PLURAL)
        return method(*place, *arguments, **options, _request_timeout=REQUEST_SECONDS)

    def _patiently(self, request: Callable[[], T], seconds: float | None = None) -> T:
        """Repeat a request for as long as the API server is away or overloaded."""
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            return keep_trying(
                request, self._is_outage, seconds=seconds or OUTAGE_SECONDS, pause=POLL_SECONDS
            )
        except (ApiException, HTTPError) as error:
            problem = _message(error) if isinstance(error, ApiException) else str(error)
            if isinstance(error, ApiException) and not self._is_outage(error):
                raise _RefusedError(error.status, problem) from error
            raise SlidegateError(f"The Kubernetes API server does not answer: {problem}") from None

    def _is_outage(self, error: BaseException) -> bool:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        if not isinstance(error, ApiException):
            return isinstance(error, HTTPError)
        if error.status in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
            return self.exists  # A server that has just restarted knows no accounts yet.
        return error.status == HTTPStatus.TOO_MANY_REQUESTS or not 400 <= error.status < 500

    def _failure(self, what: str, *details: str) -> SlidegateError:
        lines = [f"The Ray job {self.job.name} {what}", *details, *self.pods.troubles]
        return SlidegateError("\n".join(filter(None, lines)))


def _name_is_taken(error: BaseException) -> bool:
    return isinstance(error, _RefusedError) and error.status == HTTPStatus.CONFLICT


def _connect() -> Any:
    from kubernetes import client, config

    settings = client.Configuration()
    settings.retries = False
    try:
        if path := os.environ.get("KUBECONFIG"):
            config.load_kube_config(path, client_configuration=settings)
        else:
            config.load_incluster_config(settings)
    except config.ConfigException as error:
        raise SlidegateError(f"There are no credentials for Kubernetes: {error}") from error
    return client.ApiClient(settings)


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (KeyError, TypeError, ValueError):
        return str(error.reason)


def _delays(status: dict[str, Any]) -> list[str]:
    """Return the reasons why a job may have no pods at all."""
    if not status.get("jobDeploymentStatus"):
        return ["KubeRay's operator has not taken it up. Does it watch this namespace?"]
    conditions = status.get("rayClusterStatus", {}).get("conditions", [])
    return [item.get("message", "") for item in conditions if item["type"] == "ReplicaFailure"]
