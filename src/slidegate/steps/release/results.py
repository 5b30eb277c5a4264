"""What the gate and the registry's steps return."""

from pathlib import Path
from typing import Self

from slidegate.backends.mlflow.tracked import MODEL_KEY, Tracked
from slidegate.errors import NotPassedError, listing
from slidegate.evaluation.standings import Estimate
from slidegate.evaluation.verdict import Verdict
from slidegate.steps.stored import Stored
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


class GateResult(Stored):
    key: str
    """Empty if the champion could not be scored, since that is tried again."""
    run_id: str
    attempt: str = ""
    """The id of its record. Empty if there is no external patient."""
    candidate: str
    verdict: Verdict
    cause: str = ""
    """Why the champion could not be scored again."""
    challenged: int | None
    """The version that it had to match: the champion or, for the champion, the one before."""
    models_scored: dict[str, int]
    """On the patients of each external cohort, ablations included."""
    version: int | None = None
    """In the registry, which takes only models that have passed."""
    champion: int | None = None
    rolled_back: bool = False
    promote_now: bool = False

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.reports / "gate" / "verdict.json"

    def as_things_stand(self, tracked: Tracked, study: Study) -> Self:
        """Fill in what the registry says, which can change without a new verdict."""
        run = tracked.sweep(self.run_id)
        model_key = run.tags.get(MODEL_KEY) if run else None
        version, passed = tracked.version_of(model_key), self.verdict.outcome == "pass"
        # What a person has rolled back, only a person promotes again.
        rolled_back = tracked.was_rolled_back(model_key)
        waits = rolled_back or bool(self.verdict.holds)
        standing = {
            "version": version and version.number,
            "champion": tracked.champion and tracked.champion.number,
            "rolled_back": rolled_back,
            "promote_now": passed and study.promotion == "auto" and not waits,
        }
        return self.model_copy(update=standing)

    def for_the_record(self) -> str:
        """Return it as JSON, without what would be out of date after the next promotion."""
        return self.model_dump_json(indent=1, exclude={"champion", "rolled_back", "promote_now"})

    @property
    def exit_code(self) -> int:
        return 0 if self.verdict.outcome == "pass" else NotPassedError.exit_code


class Promotion(Section):
    model: str
    version: int
    previous: int | None
    overridden: str = ""
    """What stood against a forced promotion."""
    warnings: list[str] = []


class CohortEvaluation(Section):
    slides: int
    patients: int
    """Scored, and new to the model. The figures below are theirs."""
    failed: dict[str, int]
    seen_patients: list[str]
    """Whose id, or one of whose slides, the model was trained or tuned on."""
    unfamiliar_slides: int
    median_distance: float | None
    auroc: dict[str, Estimate] = {}

    def warnings(self, name: str) -> list[str]:
        lines = []
        if self.seen_patients:
            lines.append(
                f"{name} overlaps with the model's training data in {len(self.seen_patients)} "
                f"patients, who are left out of the metrics: {listing(self.seen_patients)}. If "
                "their ids only coincide, give the cohort an `id_prefix`."
            )
        if self.failed:
            counts = ", ".join(f"{count} {status}" for status, count in self.failed.items())
            lines.append(f"Slides of {name} that were not scored: {counts}.")
        if self.unfamiliar_slides:
            lines.append(
                f"{self.unfamiliar_slides} of {self.slides} slides of {name} lie far from the "
                "model's training data."
            )
        return lines


class Evaluation(Section):
    model: str
    cohorts: dict[str, CohortEvaluation]
    warnings: list[str]
    report: Path
