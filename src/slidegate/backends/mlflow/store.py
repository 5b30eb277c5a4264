"""Runs and their models."""

import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from slidegate.backends.mlflow.registry import Registry
from slidegate.backends.pyfunc import NOT_FOUND, Saver, save_slide_model
from slidegate.errors import InputError, SlidegateError
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_SQLITE = "sqlite:///"
_DATABASE, _ARTIFACTS = "mlflow.db", "mlartifacts"
_LOCATIONS = [
    *[("runs", "artifact_uri"), ("logged_models", "artifact_location")],
    *[("model_versions", "storage_location"), ("experiments", "artifact_location")],
]


@dataclass(frozen=True)
class Run:
    id: str
    experiment: str
    finished: bool
    tags: dict[str, str]


def tracking_uri(study: Study, workspace: Workspace) -> str:
    if study.mlflow is None:
        _follow_the_folder(workspace.folder)
    uri = study.mlflow or f"{_SQLITE}{_DATABASE}"
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{workspace.locate(uri.removeprefix(_SQLITE))}"
    return uri


def has_store(study: Study, workspace: Workspace) -> bool:
    """False while opening the store would only create an empty one."""
    return study.mlflow is not None or (workspace.folder / _DATABASE).exists()


def _follow_the_folder(folder: Path) -> None:
    """MLflow stores absolute paths, and has no call to change them when a study is moved."""
    if not (folder / _DATABASE).exists():
        return
    here = (folder / _ARTIFACTS).as_uri()
    with closing(sqlite3.connect(folder / _DATABASE, timeout=30)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        places = (
            database.execute(query, [f"file:%/{_ARTIFACTS}"]) if "experiments" in tables else []
        )
        for old in {place for (place,) in places} - {here}:
            for table, column in _LOCATIONS:
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, here]
                )


@contextmanager
def open_store(study: Study, workspace: Workspace, name: str | None = None) -> Iterator["Store"]:
    """Open the study's own experiment and model, or those of another `name` in the same place."""
    uri = tracking_uri(study, workspace)
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    try:
        # Beside the database, which other studies may share.
        home = (
            Path(uri.removeprefix(_SQLITE)).parent if uri.startswith(_SQLITE) else workspace.folder
        )
        yield Store(
            name or study.name, None if uri.startswith("http") else home.resolve() / _ARTIFACTS
        )
    except MlflowException as error:
        raise SlidegateError(f"MLflow at {uri}: {error.message}") from error


def serve_ui(uri: str, port: int) -> None:
    """Become the MLflow server, so that signals reach it directly."""
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port)]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [*command, *options], environment)


class Store:
    """A study's experiment and registered model, both named after it."""

    def __init__(self, name: str, artifacts: Path | None) -> None:
        self.name, self._artifacts = name, artifacts
        self._client = mlflow.MlflowClient()
        self.registry = Registry(self._client, name)

    def find_runs(self, **tags: str) -> list[Run]:
        return self._search(tags, ViewType.ACTIVE_ONLY)

    def find_runs_ever_made(self, **tags: str) -> list[Run]:
        """Deleted ones too."""
        return self._search(tags, ViewType.ALL)

    def _search(self, tags: Mapping[str, str], view: int) -> list[Run]:
        if (experiment := self._client.get_experiment_by_name(self.name)) is None:
            return []
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        runs = self._client.search_runs([experiment.experiment_id], query, view, 50_000)
        return [_run(run, self.name) for run in runs]

    def run_in_any_experiment(self, tag: str, value: str) -> str | None:
        """The id of a run with this tag, of any study. Deleted runs count."""
        everything = self._client.search_experiments(ViewType.ALL, 50_000)
        experiments = [experiment.experiment_id for experiment in everything]
        runs = self._client.search_runs(experiments, f"tags.`{tag}` = '{value}'", ViewType.ALL, 1)
        return str(runs[0].info.run_id) if runs else None

    def get_run(self, run_id: str) -> Run:
        try:
            run = self._client.get_run(run_id)
            return _run(run, self._client.get_experiment(run.info.experiment_id).name)
        except MlflowException as error:
            if error.error_code not in NOT_FOUND:
                raise
            raise InputError(
                f"MLflow at {mlflow.get_tracking_uri()} has no run '{run_id}'."
            ) from error

    def create_run(
        self,
        name: str,
        *,
        tags: Mapping[str, str],
        params: Mapping[str, object],
        datasets: Mapping[str, str],
        started: float | None = None,
    ) -> str:
        """`datasets` maps cohorts to their roles. The tags must hold `data_version`."""
        experiment = self._client.get_experiment_by_name(self.name)
        if experiment and experiment.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment '{self.name}' was deleted. Give the study another name, or "
                f"run `mlflow experiments restore -x {experiment.experiment_id}`."
            )
        location = self._artifacts and self._artifacts.as_uri()
        experiment_id = (
            experiment.experiment_id
            if experiment
            else self._client.create_experiment(self.name, location)
        )
        run_id = self._client.create_run(
            experiment_id, _milliseconds(started), dict(tags), name
        ).info.run_id
        self._client.log_batch(
            run_id, params=[Param(key, str(value)) for key, value in params.items()]
        )
        inputs = [
            DatasetInput(
                Dataset(cohort, tags["data_version"], "code", '{"tags": {}}'),
                [InputTag("mlflow.data.context", role)],
            )
            for cohort, role in datasets.items()
        ]
        self._client.log_inputs(run_id, inputs)
        return str(run_id)

    def end_run(self, run_id: str, status: str, ended: float | None = None) -> None:
        self._client.set_terminated(run_id, status, _milliseconds(ended))

    def end_abandoned_runs(self, **tags: str) -> None:
        if experiment := self._client.get_experiment_by_name(self.name):
            query = " and ".join(
                ["status = 'RUNNING'", *(f"tags.`{k}` = '{v}'" for k, v in tags.items())]
            )
            for run in self._client.search_runs([experiment.experiment_id], query):
                self.end_run(run.info.run_id, "KILLED")

    def log_metrics(self, run_id: str, steps: Iterable[Mapping[str, float]]) -> None:
        now = _milliseconds(None)
        metrics = [
            Metric(key, value, now, step)
            for step, values in enumerate(steps)
            for key, value in values.items()
        ]
        self._client.log_batch(run_id, metrics=metrics)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        """All or none."""
        self._client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])

    def log_files(self, run_id: str, paths: Iterable[Path]) -> None:
        for path in paths:
            self._client.log_artifact(run_id, str(path))

    def download(self, run_id: str, name: str, folder: Path) -> Path:
        return Path(self._client.download_artifacts(run_id, name, str(folder)))

    def log_model(self, run_id: str, folder: Path, save: Saver = save_slide_model) -> str:
        """Store a packaged model as a pyfunc, with this package's code. Returns its URI."""
        experiment_id = self._client.get_run(run_id).info.experiment_id
        model = self._client.create_logged_model(experiment_id, self.name, source_run_id=run_id)
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch) / "pyfunc"
            save(folder, saved)
            self._client.log_model_artifacts(model.model_id, str(saved))
        self._client.finalize_logged_model(model.model_id, "READY")
        self._client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(model.model_id, 0)])
        return f"models:/{model.model_id}"

    def has_model(self, uri: str) -> bool:
        try:
            return bool(self._client.list_logged_model_artifacts(uri.removeprefix("models:/")))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def add_to_model(self, uri: str, path: Path) -> None:
        self._client.log_model_artifact(uri.removeprefix("models:/"), str(path))


def _run(run: Any, experiment: str) -> Run:
    return Run(run.info.run_id, experiment, run.info.status == "FINISHED", dict(run.data.tags))


def _milliseconds(seconds: float | None) -> int:
    return int(1000 * (seconds or time.time()))
