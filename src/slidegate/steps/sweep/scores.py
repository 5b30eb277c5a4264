"""Each trial's probabilities for its test patients and for each external cohort."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from slidegate.cohorts.tables import save_csv
from slidegate.evaluation.comparison import Scores
from slidegate.evaluation.predictions import per_patient
from slidegate.features.store import OK
from slidegate.runtime.files import key_of
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.receipts import Inputs, Receipt
from slidegate.steps.sweep.ensembles import Ensemble
from slidegate.study.schema import Study
from slidegate.training.trials import Trial

HELD_OUT = "internal test"


@dataclass(frozen=True, eq=False)
class Scoring:
    """One trial on the slides of one cohort that have bags."""

    trial: Trial
    cohort: str
    slides: pd.DataFrame

    @property
    def name(self) -> str:
        return f"{self.trial.name} on {self.cohort}"

    @cached_property
    def inputs(self) -> Inputs:
        return keys.scores(self.trial.variant.model, self.slides)

    @property
    def path(self) -> Path:
        name = "test" if self.cohort == HELD_OUT else f"external-{key_of(self.inputs)}"
        return self.trial.folder / f"{name}.csv"

    @property
    def receipt(self) -> Receipt:
        return Receipt(self.path.with_suffix(".receipt.json"), self.trial.folder)

    @property
    def is_done(self) -> bool:
        return not self.receipt.objections(self.inputs)

    def run(self) -> None:
        from slidegate.training.running import predict  # Only the workers need torch.

        save_csv(predict(self.trial, self.slides), self.path)
        self.receipt.write(self.inputs, [self.path])

    def table(self) -> pd.DataFrame:
        if not self.is_done:
            self.run()
        return read_scores(self.path)


def read_scores(path: Path) -> pd.DataFrame:
    """Read a table of probabilities. A slide id such as 007 or NA stays as it is."""
    return pd.read_csv(path, dtype={"slide_id": str}, na_filter=False)


def lacking_scores(ensembles: Iterable[Ensemble], study: Study) -> list[Scoring]:
    """Those of a trial that has yet to be trained, or trained again, are all lacking."""
    lacking: dict[Path, Scoring] = {}
    for ensemble in ensembles:
        for scoring in _scorings(ensemble, [HELD_OUT, *study.named("external")]):
            if ensemble.faults(scoring.trial) or not scoring.is_done:
                lacking.setdefault(scoring.path, scoring)  # Variants that are alike share trials.
    return list(lacking.values())


def score_all(ensembles: Iterable[Ensemble], context: Context) -> None:
    """Make the scores that these finished variants lack."""
    due, activity = lacking_scores(ensembles, context.study), "Scoring the trials"
    for done, _ in enumerate(context.ray.map(Scoring.run, due), start=1):
        context.progress.report(activity, done - 0.5, len(due), f"{done} of {len(due)}")
    context.progress.clear(activity)


def external_slides(ensemble: Ensemble, cohorts: list[str]) -> pd.DataFrame:
    """Every slide of these cohorts, with the trials' mean prediction where it has a bag."""
    slides = ensemble.slides[ensemble.slides["cohort"].isin(cohorts)]
    return slides.join(_averaged(ensemble, cohorts), on="slide_id")


def scores_of(ensemble: Ensemble, external: list[str]) -> dict[str, Scores]:
    """Predictions for the held-out internal patients and for each external cohort."""
    folds = [
        _held_out(ensemble.only(*(trial for trial in ensemble.trials if trial.fold == fold)))
        for fold in dict.fromkeys(trial.fold for trial in ensemble.trials)
    ]
    slides, patients = (pd.concat(tables, ignore_index=True) for tables in zip(*folds, strict=True))
    decider = ensemble.decider
    scores = {HELD_OUT: Scores(slides, patients, decider)} if len(slides) else {}
    slides = external_slides(ensemble, external)
    for cohort, scored in slides[slides["status"] == OK].groupby("cohort"):
        scores[cohort] = Scores(scored, per_patient(scored, decider), decider)
    return scores


def _scorings(ensemble: Ensemble, cohorts: list[str]) -> Iterator[Scoring]:
    usable = ensemble.slides[ensemble.slides["status"] == OK]
    for cohort in cohorts:
        external = usable[usable["cohort"] == cohort]
        for trial in ensemble.trials:
            yield Scoring(trial, cohort, trial.part("test") if cohort == HELD_OUT else external)


def _held_out(fold: Ensemble) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For the trials of one fold: no other fold's model or thresholds touch its patients."""
    slides = fold.slides.join(_averaged(fold, [HELD_OUT]), on="slide_id", how="inner")
    return slides, per_patient(slides, fold.decider).assign(fold=fold.trials[0].fold)


def _averaged(ensemble: Ensemble, cohorts: list[str]) -> pd.DataFrame:
    decider, tables = ensemble.decider, [job.table() for job in _scorings(ensemble, cohorts)]
    columns = [column for output in decider.outputs for column in decider.columns(output)]
    table = pd.concat(
        [t for t in tables if len(t)] or [pd.DataFrame(columns=["slide_id", *columns])]
    )
    table = table.astype(dict.fromkeys(columns, float)).reset_index(drop=True)
    return decider.averaged(table, table["slide_id"])
