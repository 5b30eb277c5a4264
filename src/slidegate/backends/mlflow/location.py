"""Where a study's MLflow store is."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from slidegate.errors import SlidegateError
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_SQLITE = "sqlite:///"
_DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
_LOCATIONS = [
    *[("runs", "artifact_uri"), ("logged_models", "artifact_location")],
    *[("model_versions", "storage_location"), ("experiments", "artifact_location")],
]


def tracking_uri(study: Study, workspace: Workspace) -> str:
    if study.mlflow is None:
        try:
            _follow_the_folder(workspace.folder)
        except sqlite3.DatabaseError as error:
            database = workspace.folder / _DATABASE
            raise SlidegateError(
                f"MLflow's database {database} cannot be used: {error}."
            ) from error
    uri = study.mlflow or f"{_SQLITE}{_DATABASE}"
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{workspace.locate(uri.removeprefix(_SQLITE))}"
    return uri


def database_of(uri: str) -> Path | None:
    """The file of a SQLite store; None for a server."""
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def own_model_folder(study: Study, workspace: Workspace, uri: str) -> Path | None:
    """Where a model's files are in the study's own store. Of any other, only MLflow can tell."""
    if study.mlflow is not None or not uri.startswith("models:/m-"):
        return None
    return workspace.locate(ARTIFACTS) / "models" / uri.removeprefix("models:/")


def artifacts_of(study: Study, workspace: Workspace) -> Path | None:
    """The folder for a new experiment's files; None if a server keeps them."""
    if (uri := tracking_uri(study, workspace)).startswith("http"):
        return None
    # Beside the database, which other studies may share.
    home = database.parent if (database := database_of(uri)) else workspace.locate(".")
    return home.resolve() / ARTIFACTS


def has_store(study: Study, workspace: Workspace) -> bool:
    """False while opening the store would only create an empty one."""
    database = database_of(tracking_uri(study, workspace))
    return database is None or database.exists()


def _follow_the_folder(folder: Path) -> None:
    """MLflow stores absolute paths, and has no call to change them when a study is moved."""
    if not (folder / _DATABASE).exists():
        return
    here = (folder / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(folder / _DATABASE, timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        places = database.execute(query, [f"file:%/{ARTIFACTS}"]) if "experiments" in tables else []
        for old in {place for (place,) in places} - {here}:
            for table, column in _LOCATIONS:
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, here]
                )


def serve_ui(uri: str, port: int) -> None:
    """Become the MLflow server, so that signals reach it directly."""
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [*command, *options], environment)
