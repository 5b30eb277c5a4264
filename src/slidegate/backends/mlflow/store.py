"""Runs and their models."""

import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy.exc import DatabaseError

from slidegate.backends.mlflow.caches import forget_what_is_stale
from slidegate.backends.mlflow.location import artifacts_of, tracking_uri
from slidegate.backends.mlflow.registry import Registry
from slidegate.backends.mlflow.tracked import SWEEP, Run, Tracked
from slidegate.backends.pyfunc import NOT_FOUND, Saver, save_slide_model
from slidegate.errors import InputError, SlidegateError
from slidegate.runtime.files import atomic, file_digest, remove
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_MOST_RUNS = 50_000
# Without this, MLflow opens an experiment on its pages for language models.
_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


@contextmanager
def open_store(study: Study, workspace: Workspace, name: str | None = None) -> Iterator["Store"]:
    """Open the study's own experiment and model, or those of another `name` in the same place."""
    uri = tracking_uri(study, workspace)
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    forget_what_is_stale(uri)
    try:
        yield Store(name or study.name, artifacts_of(study, workspace))
    except MlflowException as error:
        raise SlidegateError(f"MLflow at {uri}: {error.message}") from error
    except DatabaseError as error:
        raise SlidegateError(f"MLflow's database {uri} cannot be used: {error.orig}.") from error


class Store:
    """A study's experiment and registered model, both named after it."""

    def __init__(self, name: str, artifacts: Path | None) -> None:
        self.name, self._artifacts = name, artifacts
        self._client = mlflow.MlflowClient()
        self.registry = Registry(self._client, name)

    def find_runs(self, **tags: str) -> list[Run]:
        return self._search(tags, ViewType.ACTIVE_ONLY)

    def tracked(self) -> Tracked:
        """The study's sweeps, versions and champion, as they are now."""
        versions, champion, tags = self.registry.state()
        sweeps = self._search(SWEEP, ViewType.ALL)
        return Tracked(sweeps=sweeps, versions=versions, champion=champion, tags=tags)

    def _search(self, tags: Mapping[str, str], view: int) -> list[Run]:
        if (experiment := self._client.get_experiment_by_name(self.name)) is None:
            return []
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        runs = self._client.search_runs([experiment.experiment_id], query, view, _MOST_RUNS)
        return [_run(run, self.name) for run in runs]

    def run_in_any_experiment(self, tag: str, value: str) -> str | None:
        """The id of a run with this tag, of any study. Deleted runs count."""
        everything = self._client.search_experiments(ViewType.ALL, _MOST_RUNS)
        experiments = [experiment.experiment_id for experiment in everything]
        runs = self._client.search_runs(experiments, f"tags.`{tag}` = '{value}'", ViewType.ALL, 1)
        return str(runs[0].info.run_id) if runs else None

    def sweeps_of_all_studies(self) -> list[Run]:
        """Deleted ones too."""
        everything = self._client.search_experiments(ViewType.ALL, _MOST_RUNS)
        names = {experiment.experiment_id: experiment.name for experiment in everything}
        runs = self._client.search_runs(
            list(names), "tags.kind = 'sweep'", ViewType.ALL, _MOST_RUNS
        )
        return [_run(run, names[run.info.experiment_id]) for run in runs]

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
            else self._client.create_experiment(self.name, location, _TRAINING)
        )
        run_id = self._client.create_run(
            experiment_id, _milliseconds(started), dict(tags), name
        ).info.run_id
        self.log_params(run_id, params)
        inputs = [
            DatasetInput(
                Dataset(cohort, tags["data_version"], "code", '{"tags": {}}'),
                [InputTag("mlflow.data.context", role)],
            )
            for cohort, role in datasets.items()
        ]
        self._client.log_inputs(run_id, inputs)
        return str(run_id)

    def log_params(self, run_id: str, params: Mapping[str, object]) -> None:
        self._client.log_batch(run_id, params=[Param(k, str(value)) for k, value in params.items()])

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

    def log_model_metrics(
        self, run: Run, uri: str, by_cohort: Mapping[str, Mapping[str, float]]
    ) -> None:
        """Log a run's metrics as those of its stored model, each with the data that it is of."""
        now, model_id = _milliseconds(None), uri.removeprefix("models:/")
        # The model's page would list a metric as often as it was logged.
        logged = self._client.get_run(run.id).data.metrics
        metrics = [
            Metric(key, value, now, 0, model_id, cohort, run.tags["data_version"], run.id)
            for cohort, values in by_cohort.items()
            for key, value in values.items()
            if logged.get(key) != value
        ]
        self._client.log_batch(run.id, metrics=metrics)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        """All or none."""
        self._client.log_batch(run_id, tags=[RunTag(key, value) for key, value in tags.items()])

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        self._client.set_experiment_tag(experiment_id, key, value)

    def log_files(self, run_id: str, paths: Iterable[Path]) -> None:
        for path in paths:
            self._client.log_artifact(run_id, str(path))

    def log_text(self, run_id: str, name: str, text: str) -> None:
        self._client.log_text(run_id, text, name)

    def download(self, run_id: str, name: str, folder: Path) -> Path:
        return Path(self._client.download_artifacts(run_id, name, str(folder)))

    def text_of(self, run_id: str, name: str) -> str:
        """Return a text file of a run, or "" if it has none of that name."""
        listed = self._client.list_artifacts(run_id, name.rpartition("/")[0] or None)
        if name not in {file.path for file in listed}:
            return ""
        with tempfile.TemporaryDirectory() as scratch:
            return self.download(run_id, name, Path(scratch)).read_text("utf-8", "replace")

    def log_model(self, run_id: str, folder: Path, save: Saver = save_slide_model) -> str:
        """Store a packaged model as a pyfunc, with this package's code. Returns its URI."""
        run = self._client.get_run(run_id)
        model = self._client.create_logged_model(
            run.info.experiment_id, self.name, source_run_id=run_id, params=run.data.params
        )
        self.write_model(f"models:/{model.model_id}", folder, save)
        self._client.finalize_logged_model(model.model_id, "READY")
        return self.link_model(run_id, f"models:/{model.model_id}")

    def write_model(self, uri: str, folder: Path, save: Saver = save_slide_model) -> None:
        """Put a packaged model's files under this URI, in place of any that are there."""
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch) / "pyfunc"
            save(folder, saved)
            if local := self.local_folder(uri):
                remove(local)  # Writing into a hard link would change other models too.
            self._client.log_model_artifacts(uri.removeprefix("models:/"), str(saved))

    def link_model(self, run_id: str, uri: str) -> str:
        """Show a stored model as the run's output. Returns its URI."""
        output = mlflow.entities.LoggedModelOutput(uri.removeprefix("models:/"), 0)
        self._client.log_outputs(run_id, [output])
        return uri

    def local_folder(self, uri: str) -> Path | None:
        """Where a stored model's files are, unless a server keeps them or it was deleted."""
        if self._artifacts is None or not self.knows_model(uri):
            return None
        location = self._client.get_logged_model(uri.removeprefix("models:/")).artifact_location
        is_local = location.startswith(("file:", "/"))
        return Path(local_file_uri_to_path(location)).parent if is_local else None

    def store_once(self, uri: str, name: str) -> None:
        """Make this file of the model a hard link to the same bytes in an earlier model."""
        if (folder := self.local_folder(uri)) is None:
            return
        for new in folder.rglob(name):
            size, digest = new.stat().st_size, file_digest(new)
            for old in folder.parent.glob(f"*/{new.relative_to(folder)}"):
                if old != new and old.stat().st_size == size and file_digest(old) == digest:
                    # Some file systems have no hard links. There, each model keeps its copy.
                    with suppress(OSError), atomic(new) as link:
                        link.hardlink_to(old)
                    break

    def registered_anywhere(self) -> set[str]:
        """The URI of each model that is a version under any name, by hand or by us."""
        return {version.source for version in self._client.search_model_versions()}

    def delete_model(self, uri: str) -> None:
        folder = self.local_folder(uri)
        self._client.delete_logged_model(uri.removeprefix("models:/"))
        if folder:
            remove(folder)

    def knows_model(self, uri: str) -> bool:
        """Whether MLflow has the model's record, whatever has become of its files."""
        if not uri.startswith("models:/m-"):
            return False
        try:
            self._client.get_logged_model(uri.removeprefix("models:/"))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        return True

    def has_model(self, uri: str) -> bool:
        """Whether it has the model's files too."""
        name = uri.removeprefix("models:/")
        files = self._client.list_logged_model_artifacts(name) if self.knows_model(uri) else []
        return {"MLmodel", "artifacts"} <= {file.path for file in files}

    def text_of_model(self, uri: str, name: str) -> str:
        """Return a text file of a stored model, or "" if it has none of that name."""
        model_id = uri.removeprefix("models:/")
        files = self._client.list_logged_model_artifacts(model_id) if self.knows_model(uri) else []
        if name not in {file.path for file in files}:
            return ""
        location = self._client.get_logged_model(model_id).artifact_location
        return str(mlflow.artifacts.load_text(f"{location}/{name}"))

    def add_to_model(self, uri: str, path: Path) -> None:
        self._client.log_model_artifact(uri.removeprefix("models:/"), str(path))


def _run(run: Any, experiment: str) -> Run:
    return Run(
        id=run.info.run_id,
        experiment=experiment,
        experiment_id=run.info.experiment_id,
        finished=run.info.status == "FINISHED",
        deleted=run.info.lifecycle_stage == "deleted",
        tags=dict(run.data.tags),
    )


def _milliseconds(seconds: float | None) -> int:
    return int(1000 * (seconds or time.time()))
