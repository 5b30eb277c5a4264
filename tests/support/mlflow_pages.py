"""`slidegate ui`, as a user starts it."""

import subprocess
from contextlib import contextmanager, suppress

import requests

from tests.support.minio import free_port
from tests.support.studies import command, started, wait_until


@contextmanager
def mlflow_pages(study):
    """Yield the link that the command prints, once the server answers."""
    port = free_port()

    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    with started(command("ui", study, "--port", port), stdout=subprocess.PIPE, text=True) as server:
        link = next(line for line in server.stdout if line.startswith("http")).strip()
        wait_until(answers, server)
        yield link
