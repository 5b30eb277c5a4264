"""The trials that a study asks for, grouped by variant."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import pandas as pd

from slidegate.cohorts.tables import load_csv
from slidegate.errors import InputError
from slidegate.evaluation.predictions import Decider, mean_decider, truth_column
from slidegate.features.store import OK
from slidegate.runtime.files import key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.feature_sets import FeatureSet, feature_sets
from slidegate.steps.receipts import Digest, Inputs, Receipt
from slidegate.study.cohort import RegionChoice
from slidegate.study.schema import Study, stratum_column
from slidegate.study.variants import FULL, Variant
from slidegate.study.workspace import Workspace
from slidegate.training.trials import Trial

_BAG_COLUMNS = ["status", "tiles", "slide_checksum", "input_key"]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A variant's trials, over all folds and seeds. Together they are one model."""

    name: str
    variant: Variant
    features: FeatureSet
    slides: pd.DataFrame
    """Every row of the labels: ids, truths, strata and the state of its bag."""
    trials: list[Trial]
    inputs: Inputs
    """The parts of its trials' keys."""
    digest: Digest
    regions: RegionChoice | None = None
    """How its model will use a new slide's outlines."""

    def faults(self, trial: Trial) -> list[str]:
        """Return why the trial has to be trained; nothing if it is finished and undamaged."""
        return receipt_of(trial).objections({}, self.digest)

    @property
    def finished(self) -> bool:
        return not any(map(self.faults, self.trials))

    @property
    def model_key(self) -> str:
        """From the weights themselves: training a trial twice need not give the same ones."""
        weights = [self.digest(trial.weights) for trial in self.trials]
        first = self.trials[0]
        carried = [part.model_dump() for part in (first.code, self.regions) if part]
        return keys.model(self.variant, first.scheme, weights, self.features.key, carried)

    @property
    def point(self) -> str:
        """Its name with the settings that a search gave it, if there is one."""
        return self.trials[0].variant_name

    @property
    def validation_auroc(self) -> float:
        return fmean(trial.result().best["validation/auroc"] for trial in self.trials)

    @cached_property
    def decider(self) -> Decider:
        return mean_decider([trial.decider() for trial in self.trials])

    @property
    def tasks(self) -> list[str]:
        """The tasks that it predicts."""
        return list(self.decider.thresholds)

    @property
    def learnt_from(self) -> pd.DataFrame:
        """The slides that any trial was trained or tuned on."""
        used = (trial.slides[trial.slides["part"] != "test"] for trial in self.trials)
        return pd.concat(used).drop_duplicates("slide_id")

    def only(self, *trials: Trial) -> "Ensemble":
        return replace(self, trials=list(trials))


def receipt_of(trial: Trial) -> Receipt:
    """The trial's key is its folder's name, so the receipt lists only its files."""
    return Receipt(trial.folder / "receipt.json", trial.folder)


def trials_of(ensembles: Mapping[str, Ensemble]) -> list[Trial]:
    return [trial for ensemble in ensembles.values() for trial in ensemble.trials]


def labelled_slides(study: Study, workspace: Workspace) -> pd.DataFrame:
    """Every row of the labels: ids, truths and strata."""
    labels = load_csv(workspace.labels)
    labels = labels.rename(columns={task: truth_column(task) for task in study.labels.tasks})
    return labels.join(load_csv(workspace.attributes).filter(regex="^stratum_"))


def with_bags(slides: pd.DataFrame, index: pd.DataFrame) -> pd.DataFrame:
    """`index` holds one feature set's rows for these slides, in their order."""
    return slides.join(index[_BAG_COLUMNS].set_axis(slides.index))


def for_people(slides: pd.DataFrame) -> pd.DataFrame:
    return slides.drop(columns=[name for name in _BAG_COLUMNS if name != "status"], errors="ignore")


def plan_sweep(context: Context) -> dict[str, Ensemble]:
    """Return each variant's trials, from the labels, splits and feature index as they stand."""
    workspace = context.workspace
    files = [workspace.labels, workspace.attributes, workspace.splits, workspace.feature_index]
    return context.derived("sweep", files, lambda: _planned(context))


def _planned(context: Context) -> dict[str, Ensemble]:
    study, workspace = context.study, context.workspace
    labels = labelled_slides(study, workspace)
    index, splits = load_csv(workspace.feature_index), load_csv(workspace.splits)
    ensembles, by_set = {}, {}
    for name, variant in study.variants().items():
        features, column = feature_sets(context)[name], variant.model.column
        if column and not labels[stratum_column(column)].any():
            continue  # A suite may ask for a column that these tables lack.
        if features.key not in by_set:
            slides = with_bags(labels, index[index["features"] == features.key])
            _require_internal_slides(slides, name, study)
            by_set[features.key] = slides, _folds(slides, splits)
        slides, folds = by_set[features.key]
        trials, parts = _trials(name, variant, features, folds, context)
        inputs = {part: key_of([each[part] for each in parts]) for part in parts[0]}
        digest = context.checksums.of_file
        ensembles[name] = Ensemble(
            name, variant, features, slides, trials, inputs, digest, study.regions
        )
    return ensembles


def _require_internal_slides(slides: pd.DataFrame, variant: str, study: Study) -> None:
    """A folder that is not mounted, or a wrong pixel size, would give a model of what is left."""
    most = study.evaluation.max_failed_share
    for cohort, rows in slides[slides["cohort"].isin(study.named("internal"))].groupby("cohort"):
        lost = rows[rows["status"] != OK]
        if len(lost) > most * len(rows):
            causes = ", ".join(f"{n:,} {name}" for name, n in lost["status"].value_counts().items())
            under = f" for the variant '{variant}'" * (variant != FULL)
            raise InputError(
                f"{len(lost):,} of the {len(rows):,} slides of '{cohort}' have no features{under} "
                f"({causes}), and training stops above {most:.0%}. data/features.csv gives each "
                "slide's reason. Mend these slides, or `exclude` them in the study."
            )


def _folds(slides: pd.DataFrame, splits: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """For each fold: the internal slides that have bags, each with its `part`."""
    folds = {}
    for fold, parts in splits.groupby(splits["fold"].astype(int)):
        folds[int(fold)] = usable = slides[slides["status"] == OK].merge(
            parts[["patient_id", "part"]]
        )
        for part in {"train", "validation"} - set(usable["part"]):
            raise InputError(f"No {part} slide of fold {fold} has features: see data/features.csv.")
    return folds


def _trials(
    name: str,
    variant: Variant,
    features: FeatureSet,
    folds: Mapping[int, pd.DataFrame],
    context: Context,
) -> tuple[list[Trial], list[Inputs]]:
    """A trial for each fold and seed, in a folder named after its key, and the keys' parts."""
    scheme, trials, parts = context.study.labels, [], []
    code = context.study.code.get(variant.model.name)
    first, repeats = variant.training.seed, variant.training.repeats
    for fold, slides in folds.items():
        for seed in range(first, first + repeats):
            training = variant.training.model_copy(update={"seed": seed, "repeats": 1})
            seeded = variant.model_copy(update={"training": training})
            parts.append(keys.trial(seeded, scheme, slides, features.key, code))
            trial = Trial(
                name=name + f" fold {fold}" * (len(folds) > 1) + f" seed {seed}" * (repeats > 1),
                variant_name=name,
                variant=seeded,
                fold=fold,
                scheme=scheme,
                slides=slides,
                store=features.store,
                folder=context.workspace.trials / key_of(parts[-1]),
                code=code,
            )
            trials.append(trial)
    return trials, parts
