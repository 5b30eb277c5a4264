"""What a run's pods tell the user, through one object on S3 beside the submission."""

from pathlib import Path
from typing import Any, Self

from slidegate.backends import s3
from slidegate.cohorts.findings import Audit
from slidegate.steps.release.results import GateResult
from slidegate.steps.stored import Stored
from slidegate.study.workspace import Workspace


class Journal(Stored):
    step: str = ""
    """The one that ran last."""
    error: str = ""
    exit_code: int = 0
    folder: str = ""
    """The run's workspace on the volume."""
    events: dict[str, dict[str, Any]] = {}
    """The latest progress of each activity."""
    log: str = ""
    """Its last part."""
    audit: Audit | None = None
    """Only if it found errors, as is `audit_page`."""
    audit_page: str = ""
    gate: GateResult | None = None

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.state / "journal.json"

    @classmethod
    def fetch(cls, address: str, run_id: str) -> Self:
        """Empty until the first pod has started."""
        url = _url(address, run_id)
        return cls.model_validate_json(s3.read_object(url)) if s3.list_objects(url) else cls()

    def post(self, address: str, run_id: str) -> None:
        # Without its defaults, so that a client of another version can still read a refusal.
        s3.write_object(_url(address, run_id), self.model_dump_json(exclude_defaults=True).encode())


def _url(address: str, run_id: str) -> str:
    return f"{address}/runs/{run_id}.json"
