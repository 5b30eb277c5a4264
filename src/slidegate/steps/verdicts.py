"""What the gate and the registry's steps return. Light to import."""

from pathlib import Path

from slidegate.errors import NotPassedError
from slidegate.evaluation.verdict import Verdict
from slidegate.steps.stored import Stored
from slidegate.study.base import Section
from slidegate.study.workspace import Workspace


class GateResult(Stored):
    key: str
    run_id: str
    candidate: str
    verdict: Verdict
    version: int | None
    """In the registry, which takes only models that have passed."""
    champion: int | None
    """Before any promotion that follows."""
    promote_now: bool

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.reports / "gate" / "verdict.json"

    @property
    def exit_code(self) -> int:
        return 0 if self.verdict.outcome == "pass" else NotPassedError.exit_code


class Promotion(Section):
    model: str
    version: int
    previous: int | None
