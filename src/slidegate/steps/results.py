"""What the steps leave behind, as `--json` prints it and the Python API returns it."""

import csv
import json
from collections import Counter
from pathlib import Path
from typing import Self

from pydantic import Field, computed_field

from slidegate.cohorts.findings import TOO_FEW_TO_TRAIN, Audit, Requirement
from slidegate.errors import AuditError
from slidegate.evaluation.standings import Standing
from slidegate.slides.losses import TissueLoss, large_loss
from slidegate.steps.release.results import GateResult
from slidegate.steps.stored import Stored
from slidegate.study.base import Section
from slidegate.study.workspace import Workspace

REQUIREMENTS = "requirements.json"


class StepState(Section):
    """What a step has to do, or has just done."""

    step: str
    reasons: list[str] = []
    makes: dict[str, list[str]] = {}
    """The names of its new "bags", "trials" or "scores"."""
    certain: bool = True
    """False if that depends on a result that an earlier step has yet to make."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_due(self) -> bool:
        return bool(self.reasons or self.makes)


class AuditResult(Section):
    audit: Audit
    requirements: list[Requirement] = []
    """Kept apart from the audit, so that a new limit in a rule redoes nothing but the gate."""
    report: Path

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        audit = Audit.model_validate_json(workspace.audit.read_bytes())
        folder = workspace.reports / "audit"
        takes = json.loads(path.read_bytes()) if (path := folder / REQUIREMENTS).exists() else []
        return cls(audit=audit, requirements=takes, report=folder / "index.html")

    def require_clean(self, *, to_train: bool) -> None:
        """A few slides are too few to train on, but can be embedded or scored."""
        for error in self.audit.errors:
            if to_train or error.check != TOO_FEW_TO_TRAIN:
                first = f"{error.check} ({error.cases[0]})"
                raise AuditError(
                    f"The audit found errors, such as: {first}. All are in {self.report}."
                )


class SplitResult(Section):
    data_version: str
    patients: list[dict[str, int]]
    """For each fold: how many are in each part."""

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        folds: dict[str, Counter[str]] = {}
        for row in _rows(workspace.splits):
            folds.setdefault(row["fold"], Counter())[row["part"]] += 1
        return cls(data_version=workspace.data_version(), patients=list(folds.values()))


class EmbedResult(Section):
    statuses: dict[str, dict[str, int]]
    """For each cohort: its slides by status, under the study's own tiles and encoder."""
    failures: dict[str, str]
    """The reason, for each slide that has a file but no bag."""
    large_losses: dict[str, TissueLoss]
    """For each slide that has a bag, but loses much of its tissue to ink or blur."""
    index: Path
    pictures: Path | None
    """The folder of contact sheets. Imported features have none."""

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        rows = _rows(workspace.feature_index)
        statuses: dict[str, Counter[str]] = {}
        for row in rows:
            if row["features"] == rows[0]["features"]:
                statuses.setdefault(row["cohort"], Counter())[row["status"]] += 1
        failures = {
            r["slide_id"]: r["reason"] for r in rows if r["status"] not in {"ok", "missing"}
        }
        losses = {r["slide_id"]: large_loss(r) for r in reversed(rows) if r["status"] == "ok"}
        return cls(
            statuses=statuses,
            failures=failures,
            large_losses={slide: loss for slide, loss in sorted(losses.items()) if loss},
            index=workspace.feature_index,
            pictures=sheets if (sheets := workspace.reports / "slides").exists() else None,
        )


class Sweep(Stored):
    run_id: str
    """The sweep's own run in MLflow."""
    data_version: str
    candidate: str
    model_uri: str
    models: dict[str, str]
    """For each variant that finished: the key of its model."""
    points: dict[str, str] = {}
    """For each of them: its name with the settings that won the search."""
    validation_auroc: dict[str, float]
    """For each variant and point of a search that finished: the mean over its tasks and trials."""
    failures: dict[str, str]
    """The reason, for each trial that failed."""
    trained: int
    """How many trials this command had to train."""
    variant_runs: dict[str, str]
    trial_runs: dict[str, str]
    """The MLflow run of each variant, and of each trial that finished."""

    @property
    def model_key(self) -> str:
        return self.models[self.candidate]

    @property
    def identity(self) -> dict[str, object]:
        """All that the later steps depend on."""
        return self.model_dump(exclude={"trained"})

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.latest_sweep


class Comparison(Stored):
    key: str = Field("", exclude=True)
    """Only in what release 0.1.0 logged to MLflow."""
    candidate: str
    cohorts: dict[str, list[Standing]]
    report: Path

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.reports / "comparison" / "comparison.json"


class RunResult(Section):
    audit: AuditResult
    slides: EmbedResult
    sweep: Sweep
    comparison: Comparison
    gate: GateResult
    folder: Path
    steps: list[StepState] = []
    """What each step did. A rehearsal through Kubeflow leaves this empty."""

    @property
    def exit_code(self) -> int:
        return self.gate.exit_code


class NewStudy(Section):
    study: Path
    notes: list[str] = []
    fetches: bool = True
    """Whether its slides have yet to be downloaded."""


class CohortDownloads(Section):
    present: int
    planned: int
    planned_bytes: int
    unknown_sizes: int
    downloaded: int = 0
    unavailable: dict[str, str]
    failed: dict[str, str] = {}


class Downloads(Section):
    dry_run: bool
    cohorts: dict[str, CohortDownloads]
    patches: dict[str, str]
    """The state of each folder of patches that has a URL."""

    @property
    def exit_code(self) -> int:
        return int(any(cohort.failed for cohort in self.cohorts.values()))


class WeightFiles(Section):
    files: dict[str, Path]


class Restoration(Section):
    data_version: str
    folder: Path


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
