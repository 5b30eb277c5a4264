"""The shared MLflow server as infra/ starts it: authentication on, over PostgreSQL and MinIO."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.support.minio import free_port, make_bucket, running_minio
from tests.support.postgres import running_postgres
from tests.support.studies import started, wait_until

SERVE = Path(__file__).parents[2] / "infra" / "mlflow" / "serve.py"


@dataclass
class MlflowServer:
    url: str
    admin_password: str
    login: dict
    """The environment of the user `pipeline`."""
    s3: dict
    """The environment that points boto3 at its MinIO."""
    log: Path


@contextmanager
def running_mlflow(folder):
    with running_minio(folder / "minio") as s3, running_postgres(folder / "postgres") as database:
        make_bucket(s3, "mlflow")
        names = ("AUTH_ADMIN_PASSWORD", "FLASK_SERVER_SECRET_KEY", "PIPELINE_PASSWORD")
        own = {f"MLFLOW_{name}": secrets.token_hex() for name in names}
        own["MLFLOW_ARTIFACTS_DESTINATION"] = "s3://mlflow"
        port, log = free_port(), folder / "mlflow.log"
        url = f"http://127.0.0.1:{port}"

        def answers():
            with suppress(requests.ConnectionError, requests.Timeout):
                return requests.get(f"{url}/health", timeout=5).ok

        with (
            log.open("w") as output,
            started(
                [sys.executable, SERVE, "--port", str(port), "--workers", "1"],
                env=os.environ | s3 | database | own,
                cwd=folder,
                stdout=output,
                stderr=subprocess.STDOUT,
            ) as server,
        ):
            wait_until(answers, server)
            login = {
                "MLFLOW_TRACKING_USERNAME": "pipeline",
                "MLFLOW_TRACKING_PASSWORD": own["MLFLOW_PIPELINE_PASSWORD"],
            }
            yield MlflowServer(url, own["MLFLOW_AUTH_ADMIN_PASSWORD"], login, s3, log)
