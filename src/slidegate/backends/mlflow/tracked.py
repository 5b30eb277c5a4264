"""What MLflow holds of a study, as plain values that can be read without loading MLflow."""

from contextlib import suppress
from pathlib import Path

from slidegate.backends.mlflow.location import database_of, tracking_uri
from slidegate.runtime.files import key_of, stamp_of, write_text
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

SWEEP = {"kind": "sweep"}
MODEL_KEY = "weights"
"""The tag of a sweep or a version that says which model it holds."""
REPLACED, ROLLED_BACK = "replaced", "rolled_back"
_SQLITE_HEADER_BYTES = 100


class Run(Section):
    id: str
    experiment: str
    finished: bool
    deleted: bool
    tags: dict[str, str]


class Version(Section):
    number: int
    run_id: str
    """The sweep that first chose the model."""
    source: str
    """The URI of the stored model."""
    tags: dict[str, str]
    description: str


class Tracked(Section):
    sweeps: list[Run] = []
    """Newest first, with those that were deleted."""
    versions: list[Version] = []
    """Newest first."""
    champion: Version | None = None

    def sweep(self, run_id: str) -> Run | None:
        return next((run for run in self.sweeps if run.id == run_id), None)

    def versions_of(self, model_key: str | None) -> list[Version]:
        """The champion comes first. Only release 0.1.0 registered a model more than once."""
        same = [version for version in self.versions if version.tags.get(MODEL_KEY) == model_key]
        return sorted(same if model_key else [], key=lambda version: version != self.champion)

    def version_of(self, model_key: str | None) -> Version | None:
        return next(iter(self.versions_of(model_key)), None)

    def was_rolled_back(self, model_key: str | None) -> bool:
        return any(version.tags.get(ROLLED_BACK) for version in self.versions_of(model_key))

    def champions(self) -> list[Version]:
        """The champion, then those before it that still exist, latest first."""
        if self.champion is None:
            return []
        by_number = {str(version.number): version for version in self.versions}
        earlier = self.champion.tags.get(REPLACED, "").split()
        return [self.champion, *(by_number[number] for number in earlier if number in by_number)]


def read_tracked(study: Study, workspace: Workspace) -> Tracked:
    """Ask MLflow, unless its SQLite file is unchanged since the last answer."""
    database = database_of(tracking_uri(study, workspace))
    if database and not database.exists():
        return Tracked()
    cache, stamp = workspace.state / "mlflow.json", database and _stamp(database, study.name)
    with suppress(FileNotFoundError, ValueError):
        stamp_then, answer = cache.read_text(encoding="utf-8").split("\n", 1)
        if stamp_then == stamp:
            return Tracked.model_validate_json(answer)
    from slidegate.backends.mlflow.store import open_store

    with open_store(study, workspace) as store:
        tracked = store.tracked()
    if stamp:
        write_text(cache, f"{stamp}\n{tracked.model_dump_json()}")
    return tracked


def _stamp(database: Path, name: str) -> str:
    """SQLite counts its transactions in the header, which tells apart two in one clock tick."""
    with database.open("rb") as file:
        header = file.read(_SQLITE_HEADER_BYTES).hex()
    unmerged = list(map(stamp_of, database.parent.glob(f"{database.name}-wal")))
    return key_of(name, stamp_of(database), header, unmerged)
