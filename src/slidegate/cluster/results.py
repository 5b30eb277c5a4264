"""What `submit`, `status` and `cancel` return."""

from pathlib import Path

from slidegate.steps.release.results import GateResult
from slidegate.steps.results import AuditResult
from slidegate.study.base import Section


class DryRun(Section):
    pipeline: Path
    tables: list[Path]
    """Those that would be sent."""
    prefix: str


class ClusterRun(Section):
    run_id: str
    link: str
    state: str
    """As Kubeflow has it. A run whose candidate fails the gate has SUCCEEDED."""
    exit_code: int = 0
    step: str = ""
    progress: dict[str, str] = {}
    error: str = ""
    log: Path | None = None
    audit: AuditResult | None = None
    """Only if it found errors."""
    gate: GateResult | None = None
    mlflow_link: str | None = None
