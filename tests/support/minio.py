"""A real S3 server on loopback. `make test` installs it."""

import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import pytest
import requests

from tests.support.programs import program

TOOLS = Path(__file__).parents[2] / ".tools" / "minio" / "bin"
ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"


def free_port():
    """Below the ports that the system hands out, so that Ray cannot take it before it is used."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 22_000 + secrets.randbelow(10_000)))
            return probe.getsockname()[1]


def minio_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        # The developer's own AWS settings must not redirect a test.
        "AWS_CONFIG_FILE": "/no/such/file",
        "AWS_SHARED_CREDENTIALS_FILE": "/no/such/file",
    }


@contextmanager
def running_minio(folder, port=None):
    """Start MinIO with its data in `folder`, and yield the environment that points boto3 at it."""
    minio = program("minio", TOOLS)
    folder.mkdir(parents=True, exist_ok=True)
    port = port or free_port()
    address = f"127.0.0.1:{port}"
    log = folder / "minio.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [minio, "server", "--address", address, folder / "data"],
            env={
                "PATH": os.environ["PATH"],
                "HOME": str(folder),
                "MINIO_ROOT_USER": ACCESS_KEY,
                "MINIO_ROOT_PASSWORD": SECRET_KEY,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
            },
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        _wait_until_ready(server, address, log)
        yield minio_environment(port)
    finally:
        server.kill()
        server.wait()


def make_bucket(environment, name):
    """Returns a client of the server that `running_minio` gave this environment for."""
    client = boto3.client(
        "s3",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name=environment["AWS_DEFAULT_REGION"],
    )
    client.create_bucket(Bucket=name)
    return client


def _wait_until_ready(server, address, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(requests.ConnectionError, requests.Timeout):
            if requests.get(f"http://{address}/minio/health/cluster", timeout=5).ok:
                return
        time.sleep(0.05)
    pytest.fail(f"MinIO did not start:\n{log.read_text()}")
