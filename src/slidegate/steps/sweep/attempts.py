"""How many models have been scored on each external cohort. Every look wears a cohort out."""

from collections.abc import Iterable

from slidegate.backends.mlflow.store import Store

_TAG = "scored_on."
_KEY_LENGTH = 7


def record_looks(store: Store, run_id: str, cohorts: Iterable[str], weights: Iterable[str]) -> None:
    keys = " ".join(sorted({key[:_KEY_LENGTH] for key in weights}))
    store.set_tags(run_id, {_TAG + cohort: keys for cohort in cohorts})


def models_scored(store: Store, cohorts: Iterable[str]) -> dict[str, int]:
    """Over all of the study's sweeps, deleted ones too. The same weights count once."""
    sweeps = store.find_runs_ever_made(kind="sweep")
    return {
        cohort: len({key for run in sweeps for key in run.tags.get(_TAG + cohort, "").split()})
        for cohort in cohorts
    }
