"""Where a study's MLflow store is."""

import sqlite3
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
        follow_the_folder(workspace.folder)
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


def own_model_folders(study: Study, workspace: Workspace) -> list[Path]:
    """The folder of every model in the study's own store, whether MLflow knows of it or not."""
    return [] if study.mlflow else sorted(workspace.locate(ARTIFACTS).glob("models/m-*"))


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


def follow_the_folder(folder: Path) -> None:
    """Bring the paths in a study's own store up to date, in case the study was moved."""
    try:
        if (folder / _DATABASE).exists():
            _replace_paths(folder)
    except sqlite3.DatabaseError as error:
        raise SlidegateError(
            f"MLflow's database {folder / _DATABASE} cannot be used: {error}."
        ) from error


def _replace_paths(folder: Path) -> None:
    """MLflow stores absolute paths, and has no call to change them."""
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
