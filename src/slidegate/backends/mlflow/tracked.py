"""What MLflow holds of a study, as plain values that can be read without loading MLflow."""

import re
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from slidegate.backends.mlflow.location import database_of, tracking_uri
from slidegate.runtime.files import key_of, stamp_of, write_text
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

SWEEP = {"kind": "sweep"}
MODEL_KEY = "weights"
"""The tag of a sweep or a version that says which model it holds."""
SWEEP_RUN = "sweep_run"
"""The tag by which the run of a variant or a trial names its sweep."""
VALIDATION_AUROC = "best/validation/auroc"
"""The metric by which the candidate is chosen."""
ATTEMPT = "attempt."
"""Starts the tag by which a sweep lists one of its attempts at the gate."""
REPLACED, ROLLED_BACK = "replaced", "rolled_back"
CHAMPIONS, UNFINISHED = "champions", "unfinished_change"
"""Tags of the registered model: its champions, latest first, and a move that is under way."""
_SQLITE_HEADER_BYTES = 100


def score_prefix(external_cohort: str | None) -> str:
    """Return how the names of a cohort's metrics start. None is the internal test."""
    return f"external/{external_cohort}" if external_cohort else "test"


class Run(Section):
    id: str
    experiment: str
    experiment_id: str
    finished: bool
    deleted: bool
    tags: dict[str, str]

    @property
    def attempts(self) -> list[str]:
        return [tag.removeprefix(ATTEMPT) for tag in self.tags if tag.startswith(ATTEMPT)]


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
    tags: dict[str, str]
    """Of the registered model."""

    def sweep(self, run_id: str) -> Run | None:
        return next((run for run in self.sweeps if run.id == run_id), None)

    def newest_sweep(self, **tags: str) -> Run | None:
        """The sweep with these tags that was asked for last. It may have been trained long ago."""
        runs = [r for r in self.sweeps if not r.deleted and tags.items() <= r.tags.items()]
        return max(runs, key=lambda run: run.tags["requested"], default=None)

    def version(self, number: int) -> Version | None:
        return next((version for version in self.versions if version.number == number), None)

    def model_of(self, version: Version) -> str | None:
        """Return the model's key. A version that was registered by hand is known by its files."""
        makers = (run for run in self.sweeps if run.tags.get("model_uri") == version.source)
        return next((run.tags[MODEL_KEY] for run in makers), version.tags.get(MODEL_KEY))

    def versions_of(self, model_key: str | None) -> list[Version]:
        """The champion first, then our own. People, and release 0.1.0, register a model twice."""
        same = [v for v in self.versions if model_key and self.model_of(v) == model_key]
        return sorted(same, key=lambda v: (v != self.champion, "judged_in" not in v.tags, v.number))

    def version_of(self, model_key: str | None) -> Version | None:
        return next(iter(self.versions_of(model_key)), None)

    def was_rolled_back(self, model_key: str | None) -> bool:
        return any(version.tags.get(ROLLED_BACK) for version in self.versions_of(model_key))

    def succession(self) -> list[int]:
        """The champion, then the version that each promotion before replaced, latest first."""
        if self.champion is None:
            return []
        # Release 0.1.0 kept the earlier ones on the champion itself.
        listed = self.tags.get(CHAMPIONS, self.champion.tags.get(REPLACED, ""))
        numbers = [self.champion.number, *map(int, re.findall(r"\d+", listed))]
        # The list lacks the champion if a person has moved the alias, which counts as a promotion.
        return [number for number, _ in groupby(numbers)]

    def champions(self) -> list[Version]:
        """Those of the succession that still exist."""
        return list(filter(None, map(self.version, self.succession())))


def read_tracked(study: Study, workspace: Workspace) -> Tracked:
    """Ask MLflow, unless its SQLite file is unchanged since the last answer."""
    database = database_of(tracking_uri(study, workspace))
    if database and not database.exists():
        return Tracked(tags={})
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
