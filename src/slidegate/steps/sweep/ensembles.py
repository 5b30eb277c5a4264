"""The trials that a study asks for, and their predictions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import InputError
from slidegate.evaluation.comparison import Scores
from slidegate.evaluation.predictions import Decider, mean_decider, per_patient, truth_column
from slidegate.features.store import OK
from slidegate.runtime.files import code_version, key_of
from slidegate.steps.embed.feature_sets import FeatureSet, feature_sets
from slidegate.study.schema import Study, Variant, stratum_column
from slidegate.study.workspace import Workspace
from slidegate.training.trials import Trial

HELD_OUT = "internal test"
_BAG_COLUMNS = ["status", "tiles", "slide_checksum", "input_key"]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A variant's trials, over all folds and seeds."""

    name: str
    variant: Variant
    features: FeatureSet
    slides: pd.DataFrame
    """Every row of the labels: ids, truths, strata and the state of its bag."""
    trials: list[Trial]

    @property
    def finished(self) -> bool:
        return all(trial.finished for trial in self.trials)

    @property
    def weights_key(self) -> str:
        """Training the same trial twice need not give the same weights."""
        return key_of([trial.result().worker_checksums[0] for trial in self.trials])

    @cached_property
    def decider(self) -> Decider:
        return mean_decider([trial.decider() for trial in self.trials])

    def only(self, *trials: Trial) -> "Ensemble":
        return replace(self, trials=list(trials))

    def external(self, cohorts: list[str]) -> pd.DataFrame:
        """Every slide of these cohorts, with the mean prediction where it has a bag."""
        slides = self.slides[self.slides["cohort"].isin(cohorts)]
        tables = [_scored_once(trial, slides[slides["status"] == OK]) for trial in self.trials]
        return slides.join(self._averaged(tables), on="slide_id")

    def scores(self, external: list[str]) -> dict[str, Scores]:
        """Predictions for the held-out internal patients and for each external cohort."""
        folds = [
            self.only(*(trial for trial in self.trials if trial.fold == fold))._held_out()
            for fold in dict.fromkeys(trial.fold for trial in self.trials)
        ]
        slides, patients = (
            pd.concat(tables, ignore_index=True) for tables in zip(*folds, strict=True)
        )
        scores = {HELD_OUT: Scores(slides, patients, self.decider)} if len(slides) else {}
        slides = self.external(external)
        for cohort, own in slides[slides["status"] == OK].groupby("cohort"):
            scores[cohort] = Scores(own, per_patient(own, self.decider), self.decider)
        return scores

    def _held_out(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """For the trials of one fold: no other fold's model or thresholds touch its patients."""
        tables = [_load_predictions(trial.test_predictions) for trial in self.trials]
        slides = self.slides.join(self._averaged(tables), on="slide_id", how="inner")
        return slides, per_patient(slides, self.decider).assign(fold=self.trials[0].fold)

    def _averaged(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(tables, ignore_index=True)
        return self.decider.averaged(table, table["slide_id"])


def labelled_slides(study: Study, workspace: Workspace) -> pd.DataFrame:
    """Every row of the labels: ids, truths and strata."""
    labels = load_csv(workspace.labels)
    labels = labels.rename(columns={task: truth_column(task) for task in study.labels.tasks})
    return labels.join(load_csv(workspace.attributes).filter(regex="^stratum_"))


def with_bags(slides: pd.DataFrame, index: pd.DataFrame) -> pd.DataFrame:
    """`index` holds one feature set's rows for these slides, in their order."""
    return slides.join(index[_BAG_COLUMNS].set_axis(slides.index))


def for_people(slides: pd.DataFrame) -> pd.DataFrame:
    return slides.drop(columns=[name for name in _BAG_COLUMNS if name != "status"])


def plan_sweep(study: Study, workspace: Workspace) -> dict[str, Ensemble]:
    labels = labelled_slides(study, workspace)
    index, splits = load_csv(workspace.feature_index), load_csv(workspace.splits)
    sets, ensembles = feature_sets(study, workspace), {}
    versions = workspace.data_version(), code_version("models", "training")
    for name, variant in study.variants().items():
        slides = with_bags(labels, index[index["features"] == sets[name].key])
        if variant.model.column and not slides[stratum_column(variant.model.column)].any():
            continue  # A suite may ask for a column that these tables lack.
        ensemble = Ensemble(name, variant, sets[name], slides, trials=[])
        for fold, parts in splits.groupby(splits["fold"].astype(int)):
            usable = slides[slides["status"] == OK].merge(parts[["patient_id", "part"]])
            for part in {"train", "validation"} - set(usable["part"]):
                raise InputError(
                    f"No {part} slide of fold {fold} has features: see {workspace.feature_index}."
                )
            ensemble.trials.extend(_trials(ensemble, fold, usable, study, workspace, versions))
        ensembles[name] = ensemble
    return ensembles


def _trials(
    ensemble: Ensemble,
    fold: int,
    slides: pd.DataFrame,
    study: Study,
    workspace: Workspace,
    versions: tuple[str, str],
) -> Iterator[Trial]:
    """A trial for each seed, in a folder named after all that decides its weights."""
    variant, scheme, features = ensemble.variant, study.labels, ensemble.features
    # A key ignores the order of a mapping, but heads are stored in the order of the tasks.
    tasks = scheme.model_dump(), list(scheme.tasks)
    inputs = versions, *tasks, features.key, fold, _inputs_key(slides, variant)
    name = ensemble.name + (f" fold {fold}" if study.split.folds > 1 else "")
    first, repeats = variant.training.seed, variant.training.repeats
    for seed in range(first, first + repeats):
        training = variant.training.model_copy(update={"seed": seed, "repeats": 1})
        settings = variant.model.model_dump(), training.model_dump(), variant.encoder.views
        yield Trial(
            name=name + (f" seed {seed}" if repeats > 1 else ""),
            variant_name=ensemble.name,
            variant=variant.model_copy(update={"training": training}),
            fold=fold,
            scheme=scheme,
            slides=slides,
            store=features.store,
            folder=workspace.trials / key_of(*inputs, *settings),
        )


def _inputs_key(slides: pd.DataFrame, variant: Variant) -> str:
    column = variant.model.column
    return key_of(
        slides[["slide_id", stratum_column(column) if column else "input_key"]].to_numpy().tolist()
    )


def _scored_once(trial: Trial, slides: pd.DataFrame) -> pd.DataFrame:
    path = trial.folder / f"external-{_inputs_key(slides, trial.variant)}.csv"
    if not path.exists():
        from slidegate.training.running import predict

        save_csv(predict(trial, slides), path)
    return _load_predictions(path)


def _load_predictions(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"slide_id": str}, na_filter=False)
