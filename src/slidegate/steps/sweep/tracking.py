"""A sweep in MLflow: its own run, under that a run for each variant, and under those the trials."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from types import TracebackType
from typing import Self

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY, SWEEP, SWEEP_RUN, VALIDATION_AUROC, Run
from slidegate.runtime.files import code_version, key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.sweep.ensembles import Ensemble, trials_of
from slidegate.steps.sweep.scores import HELD_OUT
from slidegate.study.learning import keys_ignored_by
from slidegate.study.overrides import flattened
from slidegate.study.variants import Variant
from slidegate.training.trials import Trial

_PARENT, _NAME = "mlflow.parentRunId", "mlflow.runName"
_UNUSED = "not used"
COMPARED = {"compared": "true"}


class SweepLog:
    """The same trials always map to the same runs. A trial is logged whole, once it ends."""

    def __init__(self, store: Store, context: Context, ensembles: Mapping[str, Ensemble]) -> None:
        self._store, self._study, self._workspace = store, context.study, context.workspace
        self._ensembles = ensembles
        self._common = {
            "data_version": context.workspace.data_version(),
            "code_version": code_version(),
            "workspace": key_of(str(context.workspace.trials.resolve())),
            **context.tags,
        }
        # These trials are locked, so a run of theirs that is still going was killed.
        store.end_abandoned_runs(workspace=self._common["workspace"])
        key = keys.sweep([(t.name, t.key) for t in trials_of(ensembles)], context.workspace)
        self._name = f"sweep {key[:6]}"
        found = [run for run in store.find_runs(sweep=key) if self._is_ours(run)]
        self.tags = dict(found[0].tags) if found else {}
        self.run_id = found[0].id if found else self._create(self._name, {"sweep": key}, {})
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self.set_tags(**context.tags, **SWEEP, requested=now)

        under = store.find_runs(**{SWEEP_RUN: self.run_id})
        variants = [run for run in under if run.tags["kind"] == "variant"]
        self.variant_runs = {run.tags["variant"]: run.id for run in variants}
        trials = [run for run in under if run.tags[_PARENT] in self.variant_runs.values()]
        self.trial_runs = {run.tags["trial"]: run.id for run in trials if run.finished}
        self._failed = {run.tags["trial"] for run in trials if "failure" in run.tags}
        self._ended = {run.id for run in (*found[:1], *variants) if run.finished}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        otherwise = "KILLED" if kind is KeyboardInterrupt else "FAILED"
        is_whole = {self.run_id: kind is None} | {
            run_id: all(trial.name in self.trial_runs for trial in self._ensembles[name].trials)
            for name, run_id in self.variant_runs.items()
        }
        for run_id in is_whole.keys() - self._ended:
            self._store.end_run(run_id, "FINISHED" if is_whole[run_id] else otherwise)

    def set_tags(self, **tags: str) -> None:
        self._store.set_tags(self.run_id, tags)
        self.tags |= tags

    def add_finished(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if trial.name not in self.trial_runs:
                result = trial.result()
                run_id = self._create_trial(trial, {}, result.started)
                best = {
                    f"best/{k}": v for k, v in result.best.items() if k.startswith("validation/")
                }
                self._store.log_metrics(run_id, result.history)
                self._store.log_metrics(run_id, [best | {"best/epoch": result.best_epoch}])
                self._store.end_run(run_id, "FINISHED", result.ended)
                self.trial_runs[trial.name] = run_id

    def add_failed(self, trials: Iterable[Trial], reason: str) -> None:
        for trial in trials:
            if trial.name not in self._failed:
                self._store.end_run(self._create_trial(trial, {"failure": reason}), "FAILED")

    def add_choice(self, candidate: Ensemble, validation: Mapping[str, float]) -> None:
        """Log each variant's validation AUROC. The sweep's run then stands for the candidate."""
        for name, auroc in validation.items():
            self._store.log_metrics(self.variant_runs[name], [{VALIDATION_AUROC: auroc}])
        self._store.set_tags(self.variant_runs[candidate.point], {"candidate": "yes"})
        # First, since a run's parameters can never be changed.
        self.set_tags(**{_NAME: f"{self._name}: {candidate.point}"}, candidate=candidate.point)
        self._store.log_params(self.run_id, self._params(candidate.point, candidate.variant))
        self._store.log_metrics(self.run_id, [{VALIDATION_AUROC: validation[candidate.point]}])

    def _is_ours(self, run: Run) -> bool:
        """The gate scores this folder's trials, so a run's model must be made of those."""
        if "model_uri" not in run.tags:
            return run.tags["workspace"] == self._common["workspace"]
        candidate = self._ensembles[run.tags["candidate"]]
        same = candidate.finished and candidate.model_key == run.tags[MODEL_KEY]
        return same and self._store.knows_model(run.tags["model_uri"])

    def _variant_run(self, name: str, started: float | None) -> str:
        if name not in self.variant_runs:
            tags = {
                "kind": "variant",
                "variant": name,
                _PARENT: self.run_id,
                SWEEP_RUN: self.run_id,
            }
            params = self._params(name, self._ensembles[name].variant)
            self.variant_runs[name] = self._create(name, tags, params, started)
        return self.variant_runs[name]

    def _create_trial(
        self, trial: Trial, tags: dict[str, str], started: float | None = None
    ) -> str:
        tags = tags | {"kind": "trial", "trial": trial.name, "trial_key": trial.key}
        tags |= {_PARENT: self._variant_run(trial.variant_name, started), SWEEP_RUN: self.run_id}
        params = self._params(trial.variant_name, trial.variant) | {"fold": trial.fold}
        name = trial.name + " trial" * (trial.name == trial.variant_name)
        return self._create(name, tags, params, started)

    def _create(
        self,
        name: str,
        tags: dict[str, str],
        params: dict[str, object],
        started: float | None = None,
    ) -> str:
        roles = {name: cohort.role for name, cohort in self._study.cohorts.items()}
        run_id = self._store.create_run(
            name,
            tags=self._common | tags,
            params=params,
            datasets=roles | {HELD_OUT: "internal"},
            started=started,
        )
        self._store.log_files(run_id, [self._workspace.dvc_lock])
        settings = self._study.model_dump_json(indent=1)
        self._store.log_text(run_id, self._workspace.params.name, settings)
        return run_id

    def _params(self, name: str, variant: Variant) -> dict[str, object]:
        """Every run has the same names, so that they line up. What had no effect says so."""
        split = self._study.split.model_dump() | {
            "table": [t.path for t in self._study.split.table]
        }
        params = dict(flattened(variant.model_dump() | {"split": split}))
        model, features = variant.model, self._ensembles[name].features
        params |= {f"model.{key}": _UNUSED for key in keys_ignored_by(model.name, model.fusion)}
        if code := self._study.code.get(model.name):
            params["model.code"] = code.key
        if features.extraction is None or not model.reads_slides:
            params |= {key: _UNUSED for key in params if key.startswith(("tiles.", "encoder."))}
        if model.reads_slides and (imported := features.imported):
            params |= {
                "encoder.name": f"imported {imported.encoder}",
                "tiles.limit": features.limit,
            }
        return params | {"variant": name, "data_version": self._common["data_version"]}
