"""The compose file as Compose reads it, and the scripts around it. No container runs."""

import json
import os
import subprocess
from pathlib import Path

import boto3
import pytest

from tests.support.kubernetes import OVERLAYS, ROOT, TOOLS, build
from tests.support.minio import TOOLS as MINIO_TOOLS
from tests.support.minio import free_port
from tests.support.passwords import SCRIPT, make_secrets
from tests.support.programs import program
from tests.support.studies import started, wait_until

START_MINIO = OVERLAYS / "development" / "start-minio.sh"


def compose(*options, **environment):
    file = ROOT / "infra" / "compose.yaml"
    command = [program("docker-compose", TOOLS), f"--file={file}", *options]
    return subprocess.run(
        [*command, "config", "--format=json"], env=environment, capture_output=True, text=True
    )


@pytest.fixture
def secrets(tmp_path):
    return make_secrets(tmp_path / "secrets")


def test_secrets_are_new_each_time_private_and_never_overwritten(secrets, tmp_path):
    folder = tmp_path / "secrets"
    first, second = (
        set((made["server"] | made["s3"]).values())
        for made in (secrets, make_secrets(tmp_path / "other secrets"))
    )
    assert len(first | second) == 12
    password = secrets["pipeline"]["MLFLOW_TRACKING_PASSWORD"]
    assert password == secrets["server"]["MLFLOW_PIPELINE_PASSWORD"]
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    assert subprocess.run([SCRIPT, folder], capture_output=True).returncode == 1
    assert password in (folder / "pipeline.env").read_text()


def test_it_listens_on_loopback_and_starts_what_the_manifests_start(secrets, tmp_path):
    done = compose(*(f"--env-file={tmp_path}/secrets/{name}.env" for name in ("server", "s3")))
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", 5000),
        ("127.0.0.1", 9000),
    }
    assert services["mlflow"]["environment"].items() >= (secrets["server"] | secrets["s3"]).items()
    assert str(START_MINIO) in {volume["source"] for volume in services["minio"]["volumes"]}
    containers = {
        document["metadata"]["name"]: document["spec"]["template"]["spec"]["containers"][0]
        for document in build("development")
        if document["kind"] in {"Deployment", "StatefulSet"}
    }
    assert services["mlflow"]["command"] == containers["mlflow"]["command"]
    assert {name: service["image"] for name, service in services.items()} == {
        name: container["image"] for name, container in containers.items()
    }


def test_each_missing_secret_stops_it(secrets):
    complete = secrets["server"] | secrets["s3"]
    for name in complete:
        done = compose(**complete | {name: ""})
        assert done.returncode != 0
        assert f"{name} is missing" in done.stderr


def test_minio_needs_keys_and_starts_with_its_buckets(secrets, tmp_path):
    path = {"PATH": f"{Path(program('minio', MINIO_TOOLS)).parent}:{os.environ['PATH']}"}
    address, log = f"127.0.0.1:{free_port()}", tmp_path / "minio.log"
    start = ["sh", START_MINIO, tmp_path / "buckets", f"--address={address}"]
    refused = subprocess.run(start, env=path, capture_output=True, text=True, timeout=30)
    assert refused.returncode != 0
    assert "AWS_ACCESS_KEY_ID: is missing" in refused.stderr

    keys = secrets["s3"]
    with log.open("w") as output, started(start, env=path | keys, stderr=output) as server:
        wait_until(lambda: "API: " in log.read_text(), server)
        login = {name.lower(): value for name, value in keys.items()}
        s3 = boto3.client("s3", endpoint_url=f"http://{address}", **login)
        for bucket in ("mlflow", "slidegate"):
            s3.put_object(Bucket=bucket, Key="a/b", Body=b"kept")
            assert s3.get_object(Bucket=bucket, Key="a/b")["Body"].read() == b"kept"
