"""What the audit reports."""

from typing import Literal

from slidegate.study.base import Section

Severity = Literal["error", "warning"]
TOO_FEW_TO_TRAIN = "too few patients to train"
"""The name of the only check whose errors stop training but no other step."""


class Finding(Section):
    """A check that failed, with its cases and their remedy."""

    check: str
    severity: Severity
    count: int
    cases: list[str]
    """Each names the file, the rows and what is wrong there."""
    remedy: str


class Decision(Section):
    """Rows that the study chose to leave out or mask."""

    cohort: str
    action: str
    where: str
    columns: list[str] = []
    """The columns under `where`. Its values may be ids, so a model card shows only these."""
    reason: str
    slides: int
    patients: int
    absent: list[str] = []
    """Values under `where` that no row of the table has."""


class Requirement(Section):
    """The least that passes a gate rule on the study's patients, at a first attempt."""

    rule: str
    takes: str
    can_pass: bool = True


class CohortCounts(Section):
    role: str
    rows_in_table: int
    patients_in_table: int
    slides: int
    """The number of slides. It and the counts below are taken after `keep` and `exclude`."""
    patients: int
    slides_found: int
    classes: dict[str, dict[str, int]]
    """Patients in each class of each task, and `unknown`."""
    columns: dict[str, list[str]]
    """The table's columns from which each task was read."""


class Audit(Section):
    """The result of checking a study's tables and files."""

    cohorts: dict[str, CohortCounts]
    findings: list[Finding]
    decisions: list[Decision]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]
