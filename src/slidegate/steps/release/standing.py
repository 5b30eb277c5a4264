"""Where a candidate stands in the registry: whom it has to match, and what is recorded of it."""

from slidegate.backends.mlflow.tracked import MODEL_KEY, Tracked, Version
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.release.results import GateResult
from slidegate.study.schema import Study


def rival_of(model_key: str, tracked: Tracked, study: Study) -> Version | None:
    """The champion or, if the candidate is the champion itself, the one before it.

    So a verdict does not lapse when its model is promoted.
    """
    champions = tracked.champions() if study.gate else []
    return next(
        (version for version in champions if version.tags.get(MODEL_KEY) != model_key), None
    )


def verdict_tags(result: GateResult, context: Context) -> dict[str, str]:
    """The tags by which a run and its version hold a verdict, and what it was reached under."""
    return keys.conditions(context.study, context.workspace) | {
        **{f"models_scored.{name}": str(n) for name, n in result.models_scored.items()},
        "challenged": str(result.challenged or ""),
        "verdict": result.verdict.outcome,
    }
