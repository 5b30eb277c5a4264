"""Runs a command on a standing Ray cluster, through the Jobs API."""

import os
import shlex
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from slidegate.backends.outages import keep_trying
from slidegate.errors import InputError, SlidegateError

_POLL_SECONDS = 4
_OUTAGE_SECONDS = 300
# What the client raises when the server is away, and when it answers with an error.
_TROUBLE = (OSError, RuntimeError)


def run_job(
    address: str, entrypoint: Sequence[str], environment: Mapping[str, str], seconds: int
) -> None:
    """Run the command and print its log until it ends. Stop it if we are interrupted.

    Ray's dashboard shows `environment`, so secrets must be set on the cluster itself.
    """
    if os.environ.get("RAY_AUTH_TOKEN"):
        os.environ["RAY_AUTH_MODE"] = "token"
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    name = f"slidegate-{uuid.uuid4().hex[:12]}"
    try:
        client = JobSubmissionClient(address)
        try:
            client.submit_job(
                entrypoint=shlex.join(entrypoint),
                submission_id=name,
                runtime_env={"env_vars": dict(environment)},
            )
            print(f"Started the Ray job {name}.", flush=True)
            job = _follow(client, name, time.monotonic() + seconds)
        finally:
            with suppress(*_TROUBLE):
                client.stop_job(name)
    except AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address} refused the login. The cluster file's `ray.secret` "
            "must name a secret that holds its RAY_AUTH_TOKEN."
        ) from error
    except _TROUBLE as error:
        raise SlidegateError(f"The Ray cluster at {address} does not answer: {error}") from error
    if job is None:
        raise SlidegateError(f"The Ray job {name} passed its deadline of {seconds:,} s.")
    if job.status != "SUCCEEDED":
        last = (job.message or "").strip().splitlines()[-1:]
        raise SlidegateError(" ".join([f"The Ray job {name} {job.status.value.lower()}.", *last]))


def _follow(client: Any, name: str, deadline: float) -> Any:
    """Return the job once it has ended, or None if the deadline comes first."""
    shown = 0
    while (left := deadline - time.monotonic()) > 0:
        try:
            job, log = keep_trying(
                lambda: (client.get_job_info(name), client.get_job_logs(name)),
                _TROUBLE,
                seconds=min(left, _OUTAGE_SECONDS),
                pause=_POLL_SECONDS,
            )
        except _TROUBLE:
            if time.monotonic() < deadline:
                raise
            break
        print(log[shown:], end="", flush=True)
        shown = max(len(log), shown)
        if job.status.is_terminal():
            return job
        time.sleep(_POLL_SECONDS)
    return None
