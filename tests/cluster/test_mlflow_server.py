"""The shared MLflow server, started as the manifests start it, on real PostgreSQL and MinIO."""

import runpy
import subprocess
import sys

import pytest
import requests
from mlflow.server.auth.client import AuthServiceClient
from mlflow.server.auth.sqlalchemy_store import SqlAlchemyStore

from tests.support.mlflow_server import SERVE, running_mlflow
from tests.support.postgres import running_postgres


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_mlflow(tmp_path_factory.mktemp("mlflow")) as running:
        yield running


def test_it_does_not_start_without_its_secrets_and_its_bucket():
    done = subprocess.run(
        [sys.executable, SERVE], env={"PGPASSWORD": "guessable"}, capture_output=True, text=True
    )
    assert done.returncode == 1
    for name in ("PGPASSWORD", "ADMIN_PASSWORD", "SECRET_KEY", "PIPELINE_PASSWORD", "DESTINATION"):
        assert name in done.stderr
    assert "guessable" not in done.stderr


def test_who_may_do_what(server, monkeypatch):
    def post(login, path, **body):
        url = f"{server.url}/api/2.0/mlflow/{path}"
        return requests.post(url, json=body, auth=login, timeout=30)

    admin, person = ("admin", server.admin_password), ("person", "a password of theirs")
    pipeline = tuple(server.login.values())
    for stranger in (None, ("admin", "password1234"), ("pipeline", "wrong")):
        assert post(stranger, "experiments/search", max_results=1).status_code == 401
    new_user = {"username": person[0], "password": person[1]}
    assert post(pipeline, "users/create", **new_user).status_code == 403
    assert post(admin, "users/create", **new_user).ok

    # The pipeline adds to a study that someone else began, and cannot delete it.
    experiment = post(admin, "experiments/create", name="study").json()
    assert post(admin, "registered-models/create", name="study").ok
    run = post(pipeline, "runs/create", **experiment).json()["run"]["info"]
    version = {"name": "study", "source": run["artifact_uri"], "run_id": run["run_id"]}
    assert post(pipeline, "model-versions/create", **version).ok
    assert post(pipeline, "experiments/delete", **experiment).status_code == 403

    champion = {"name": "study", "alias": "champion", "version": "1"}
    assert post(person, "registered-models/alias", **champion).status_code == 403
    for name, value in zip(server.login, admin, strict=True):
        monkeypatch.setenv(name, value)
    client = AuthServiceClient(server.url)
    (role,) = (role for role in client.list_roles("default") if role.name == "slidegate")
    client.assign_role(person[0], role.id)
    assert post(person, "registered-models/alias", **champion).ok

    log = server.log.read_text()
    assert not any(secret in log for secret in (admin[1], pipeline[1], person[1]))


def test_a_restart_changes_the_pipelines_password_and_nothing_else(tmp_path, monkeypatch):
    admit_pipeline, database = runpy.run_path(SERVE)["admit_pipeline"], "postgresql+psycopg://"
    with running_postgres(tmp_path / "postgres") as login:
        for name, value in login.items():
            monkeypatch.setenv(name, value)
        for password in ("the first password", "the second password"):
            monkeypatch.setenv("MLFLOW_PIPELINE_PASSWORD", password)
            admit_pipeline(database)
        store = SqlAlchemyStore()
        store.init_db(database)
        assert store.authenticate_user("pipeline", "the second password")
        assert not store.authenticate_user("pipeline", "the first password")
        (role,) = store.list_user_roles(store.get_user("pipeline").id)
        assert len(role.permissions) == 2
