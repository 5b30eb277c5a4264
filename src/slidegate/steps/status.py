"""`status`: what a run would do, what MLflow holds, and what the study takes up on the disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from slidegate.backends.mlflow.location import ARTIFACTS, own_model_folder
from slidegate.backends.mlflow.tracked import MODEL_KEY, ROLLED_BACK, Tracked, Version
from slidegate.steps.preview import Plan, plan_in, previewed
from slidegate.steps.release.standing import HOLDS, NONE
from slidegate.steps.sweep.model_files import damage_to
from slidegate.study.base import Section
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


class SweepSummary(Section):
    run_id: str
    """What `promote --run` and `restore --run` take."""
    last_asked_for: str
    """In UTC."""
    data_version: str
    candidate: str | None
    verdict: str | None
    version: int | None


class VersionSummary(Section):
    version: int
    """What `promote --version` takes."""
    run_id: str
    """The sweep in which it was judged last."""
    verdict: str | None
    standing: str
    """Why a version that passed is not promoted by a run, if there is a cause."""
    fault: str
    """What is wrong with its files, if anything."""


class Status(Section):
    plan: Plan
    sweeps: list[SweepSummary]
    versions: list[VersionSummary]
    champion: int | None
    disk_bytes: dict[str, int]


def status(study: Study, workspace: Workspace) -> Status:
    """Describe the study. Nothing in it is changed."""
    with previewed(study, workspace) as context:
        plan, tracked = plan_in(context), context.tracked()
        faults = {
            version.number: damage_to(
                own_model_folder(study, workspace, version.source), context.checksums.of_file
            )
            for version in tracked.versions
        }
    folders = {
        "features": workspace.features,
        "trials": workspace.trials,
        "models and runs": workspace.folder / ARTIFACTS,
        "data versions": workspace.dvc_cache,
        "caches": workspace.state,
    }
    versions = [
        VersionSummary(
            version=version.number,
            run_id=version.tags.get("judged_in", version.run_id),
            verdict=version.tags.get("verdict"),
            standing=_standing(version, tracked),
            fault=faults.get(version.number, ""),
        )
        for version in tracked.versions
    ]
    return Status(
        plan=plan,
        sweeps=_sweeps(tracked),
        versions=versions,
        champion=tracked.champion and tracked.champion.number,
        disk_bytes={
            name: sum(s.st_size for s, _ in files_under([f])) for name, f in folders.items()
        },
    )


def files_under(paths: Iterable[Path]) -> list[tuple[os.stat_result, int]]:
    """Each distinct file in or under these paths, with how many hard links to it lie there."""
    found: dict[int, tuple[os.stat_result, int]] = {}
    for path in paths:
        names = [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
        for name in [str(path)] if path.is_file() else names:
            with suppress(FileNotFoundError):  # A run may be under way.
                stat = os.lstat(name)
                found[stat.st_ino] = stat, found.get(stat.st_ino, (stat, 0))[1] + 1
    return list(found.values())


def _standing(version: Version, tracked: Tracked) -> str:
    if version == tracked.champion:
        return ""
    if version.tags.get(ROLLED_BACK):
        return "rolled back"
    waits = version.tags.get(HOLDS, NONE) != NONE and version not in tracked.champions()
    return "waits for `promote --reason`" * waits


def _sweeps(tracked: Tracked) -> list[SweepSummary]:
    summaries = [
        SweepSummary(
            run_id=run.id,
            last_asked_for=run.tags["requested"],
            data_version=run.tags["data_version"],
            candidate=run.tags.get("candidate"),
            verdict=run.tags.get("verdict"),
            version=v.number if (v := tracked.version_of(run.tags.get(MODEL_KEY))) else None,
        )
        for run in tracked.sweeps
        if not run.deleted
    ]
    return sorted(summaries, key=lambda sweep: sweep.last_asked_for, reverse=True)
