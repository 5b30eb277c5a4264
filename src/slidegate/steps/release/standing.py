"""Where a candidate stands in the registry: whom it has to match, and what is recorded of it."""

from slidegate.backends.mlflow.tracked import Tracked, Version
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.release.results import GateResult
from slidegate.study.schema import Study

ATTEMPT_ID, HOLDS = "attempt_id", "needs_reason"
NONE = "none"
"""Stands for an empty tag, which MLflow would show as a flag."""
_LONGEST_TAG = 2000


def rival_of(model_key: str, tracked: Tracked, study: Study) -> Version | None:
    """The champion or, if the candidate is the champion itself, the one before it.

    So a verdict does not lapse when its model is promoted.
    """
    champions = tracked.champions() if study.gate else []
    return next((version for version in champions if tracked.model_of(version) != model_key), None)


def verdict_tags(result: GateResult, context: Context) -> dict[str, str]:
    """The tags by which a run and its version hold a verdict, and what it was reached under."""
    return keys.conditions(context.study, context.workspace) | {
        **{f"models_scored.{name}": str(n) for name, n in result.models_scored.items()},
        "challenged": str(result.challenged or NONE),
        ATTEMPT_ID: result.attempt or NONE,
        HOLDS: " ".join(result.verdict.holds)[:_LONGEST_TAG] or NONE,
        "verdict": result.verdict.outcome,
    }
