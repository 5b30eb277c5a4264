"""A sweep in MLflow: a parent run, and a child for each trial."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from types import TracebackType
from typing import Self

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY, SWEEP, Run
from slidegate.runtime.files import code_version, key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.sweep.ensembles import Ensemble, trials_of
from slidegate.study.overrides import flattened
from slidegate.study.schema import FULL, Variant
from slidegate.training.trials import Trial

PARENT_TAG = "mlflow.parentRunId"
COMPARED = {"compared": "true"}


def newest_sweep(store: Store, **tags: str) -> Run | None:
    """The sweep that was asked for last, which may have been trained long before."""
    runs = store.find_runs(**SWEEP, **tags)
    return max(runs, key=lambda run: run.tags["requested"], default=None)


class SweepLog:
    """The same trials always map to the same runs. A child is logged whole, once its trial ends."""

    def __init__(self, store: Store, context: Context, ensembles: Mapping[str, Ensemble]) -> None:
        self._store, self._study, self._workspace = store, context.study, context.workspace
        self._common = {
            "data_version": context.workspace.data_version(),
            "code_version": code_version(),
            "workspace": key_of(str(context.workspace.trials.resolve())),
            **context.tags,
        }
        # These trials are locked, so a run of theirs that is still going was killed.
        store.end_abandoned_runs(workspace=self._common["workspace"])
        key = keys.sweep([(t.name, t.key) for t in trials_of(ensembles)], context.workspace)
        found = [run for run in store.find_runs(sweep=key) if self._is_ours(run, ensembles)]
        self.tags = dict(found[0].tags) if found else {}
        self.run_id = found[0].id if found else self._create_parent(key)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self.set_tags(**context.tags, **SWEEP, requested=now)
        self._was_finished = bool(found) and found[0].finished
        children = store.find_runs(**{PARENT_TAG: self.run_id})
        self._logged = {child.tags["trial"] for child in children if child.finished}
        self._failed = {child.tags["trial"] for child in children if "failure" in child.tags}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not self._was_finished:
            status = "KILLED" if kind is KeyboardInterrupt else "FAILED" if kind else "FINISHED"
            self._store.end_run(self.run_id, status)

    def set_tags(self, **tags: str) -> None:
        self._store.set_tags(self.run_id, tags)
        self.tags |= tags

    def add_finished(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if trial.name not in self._logged:
                result = trial.result()
                run_id = self._create_child(trial, {}, result.started)
                best = {
                    f"best/{k}": v for k, v in result.best.items() if k.startswith("validation/")
                }
                self._store.log_metrics(run_id, result.history)
                self._store.log_metrics(run_id, [best | {"best/epoch": result.best_epoch}])
                self._store.end_run(run_id, "FINISHED", result.ended)

    def add_failed(self, trials: Iterable[Trial], reason: str) -> None:
        for trial in trials:
            if trial.name not in self._failed:
                self._store.end_run(self._create_child(trial, {"failure": reason}), "FAILED")

    def _is_ours(self, run: Run, ensembles: Mapping[str, Ensemble]) -> bool:
        """The gate scores this folder's trials, so a run's model must be made of those."""
        if "model_uri" not in run.tags:
            return run.tags["workspace"] == self._common["workspace"]
        candidate = ensembles[run.tags["candidate"]]
        same = candidate.finished and candidate.model_key == run.tags[MODEL_KEY]
        return same and self._store.knows_model(run.tags["model_uri"])

    def _create_parent(self, key: str) -> str:
        variants = self._study.variants()
        name = f"{variants[FULL].model.name} sweep {key[:6]}"
        return self._create(name, {"sweep": key}, self._params(variants[FULL]))

    def _create_child(
        self, trial: Trial, tags: dict[str, str], started: float | None = None
    ) -> str:
        tags = tags | {PARENT_TAG: self.run_id, "trial": trial.name, "trial_key": trial.key}
        params = self._params(trial.variant) | {"variant": trial.variant_name, "fold": trial.fold}
        return self._create(trial.name, tags, params, started)

    def _create(
        self,
        name: str,
        tags: dict[str, str],
        params: dict[str, object],
        started: float | None = None,
    ) -> str:
        roles = {name: cohort.role for name, cohort in self._study.cohorts.items()}
        run_id = self._store.create_run(
            name, tags=self._common | tags, params=params, datasets=roles, started=started
        )
        self._store.log_files(run_id, [self._workspace.dvc_lock])
        settings = self._study.model_dump_json(indent=1)
        self._store.log_text(run_id, self._workspace.params.name, settings)
        return run_id

    def _params(self, variant: Variant) -> dict[str, object]:
        return dict(flattened(variant.model_dump() | {"split": self._study.split.model_dump()}))
