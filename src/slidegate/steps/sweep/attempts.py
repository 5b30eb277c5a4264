"""How many models have been scored on each external cohort. Every attempt wears a cohort out."""

from collections.abc import Iterable

from slidegate.backends.mlflow.tracked import Tracked

_TAG = "scored_on."
_KEY_LENGTH = 7


def attempt_tags(cohorts: Iterable[str], model_keys: Iterable[str]) -> dict[str, str]:
    """The tags by which a sweep's run says that these models were scored on these cohorts."""
    keys = " ".join(sorted({key[:_KEY_LENGTH] for key in model_keys}))
    return {_TAG + cohort: keys for cohort in cohorts}


def models_scored(tracked: Tracked, cohorts: Iterable[str]) -> dict[str, int]:
    """Count over all of the study's sweeps, deleted ones too. A model counts once."""
    return {
        cohort: len({k for run in tracked.sweeps for k in run.tags.get(_TAG + cohort, "").split()})
        for cohort in cohorts
    }
