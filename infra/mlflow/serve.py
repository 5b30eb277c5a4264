"""Starts the shared MLflow server: logins required, runs in PostgreSQL, artifacts in S3."""

import os
import sys
from pathlib import Path

from slidegate.runtime.privacy import stay_private

PIPELINE_USER = "pipeline"
ROLE = "slidegate"
SECRETS = (
    "PGPASSWORD",
    "MLFLOW_AUTH_ADMIN_PASSWORD",
    "MLFLOW_FLASK_SERVER_SECRET_KEY",
    "MLFLOW_PIPELINE_PASSWORD",
)
SHORTEST_SECRET = 12


def check_environment() -> None:
    problems = [
        f"{name} is missing, or shorter than {SHORTEST_SECRET} characters."
        for name in SECRETS
        if len(os.environ.get(name, "")) < SHORTEST_SECRET
    ]
    # MLflow's default is a folder, which would be lost with the container.
    if not os.environ.get("MLFLOW_ARTIFACTS_DESTINATION", "").startswith("s3://"):
        problems.append("MLFLOW_ARTIFACTS_DESTINATION must be an s3:// address.")
    if problems:
        sys.exit("\n".join(["MLflow was not started. See docs/deploy.md.", *problems]))


def admit_pipeline(database: str) -> None:
    """Give it a login, and the role that may add to any experiment and model."""
    from mlflow.server.auth.sqlalchemy_store import SqlAlchemyStore

    store = SqlAlchemyStore()
    store.init_db(database)
    if all(role.name != ROLE for role in store.list_roles()):
        role = store.create_role(ROLE, "default", "Runs studies and promotes their models")
        for kind in ("experiment", "registered_model"):
            store.add_role_permission(role.id, kind, "*", "EDIT")
    save = store.update_user if store.has_user(PIPELINE_USER) else store.create_user
    user = save(PIPELINE_USER, os.environ["MLFLOW_PIPELINE_PASSWORD"])
    if not store.list_user_roles(user.id):
        store.assign_role_to_user(user.id, store.get_role_by_name("default", ROLE).id)


def main() -> None:
    check_environment()
    stay_private()
    os.environ["MLFLOW_AUTH_CONFIG_PATH"] = str(Path(__file__).resolve().with_name("auth.ini"))
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server.auth.config import read_auth_config

    database = read_auth_config().database_uri
    admit_pipeline(database)
    server = ["mlflow", "server", "--app-name", "basic-auth", "--backend-store-uri", database]
    os.execv(sys.executable, [sys.executable, "-m", *server, *sys.argv[1:]])


if __name__ == "__main__":
    main()
