"""What a model version records: its verdict, its card, and its time as the champion."""

import getpass
import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from slidegate.backends.mlflow.registry import Registry
from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY, REPLACED, ROLLED_BACK, Tracked, Version
from slidegate.errors import InputError
from slidegate.steps.sweep.model_files import GONE, REMEDY, damage_to

MODEL_CARD = "model-card.md"
_OF_THE_VERDICT = (MODEL_KEY, "data_version", "rules", "slide_attributes", "challenged", "verdict")
_FORCED = "**Promoted by force.** The tag `forced` gives the reason.\n\n"
_SEE_CARD = f"\nCohorts, metrics and subgroups are in `{MODEL_CARD}`, among the model's files.\n"


def record_version(store: Store, run_id: str) -> Version:
    """Register a judged run's model, or bring its version up to date. The registry is locked."""
    run, registry = store.get_run(run_id), store.registry
    if run.experiment != store.name or "verdict" not in run.tags:
        raise InputError(f"Run {run_id} is not a sweep of '{store.name}' that has been judged.")
    counts = {key: value for key, value in run.tags.items() if key.startswith("models_scored.")}
    tags = counts | {key: run.tags[key] for key in _OF_THE_VERDICT}
    tags = {"judged_in": run_id} | tags
    if (version := store.tracked().version_of(run.tags[MODEL_KEY])) is None:
        require_whole_model(store, run.tags["model_uri"], f"The model of run {run_id}")
        number, forced = registry.register(run.tags["model_uri"], run_id, tags), ""
    else:
        number, forced = version.number, version.tags.get("forced", "")
        if not tags.items() <= version.tags.items():
            # The verdict goes first and comes back last: no pass meets half-new conditions.
            registry.tag(number, {"verdict": "none"})
            registry.tag(number, tags)
    with tempfile.TemporaryDirectory() as scratch:
        card = store.download(run_id, MODEL_CARD, Path(scratch)).read_text(encoding="utf-8")
    registry.describe(number, _FORCED * bool(forced) + card.partition("\n## Data")[0] + _SEE_CARD)
    return next(version for version in registry.versions() if version.number == number)


def require_whole_model(store: Store, uri: str, name: str) -> None:
    """Refuse a stored model whose files are gone or damaged. `name` says which it is."""
    if not uri.startswith("models:/m-"):  # Registered by hand, from somewhere else.
        return
    if fault := damage_to(store.local_folder(uri)) if store.has_model(uri) else GONE:
        raise InputError(f"{name} cannot be used: {fault}. {REMEDY}")


def record_promotion(registry: Registry, chosen: Version, tracked: Tracked, forced: str) -> None:
    """Call it before the alias moves, so that a champion never lacks its record."""
    replaced = str(tracked.champion.number) if tracked.champion else ""
    what = "forced" if forced else "promoted"
    event = _event(
        what + f" in place of {replaced}" * bool(replaced) + f": {forced}" * bool(forced)
    )
    twins = tracked.versions_of(chosen.tags[MODEL_KEY])
    others = [earlier for earlier in tracked.champions() if earlier not in twins]
    registry.tag(chosen.number, _chain(others) | event)
    for twin in (twin for twin in twins if twin.tags.get(ROLLED_BACK)):
        registry.tag(twin.number, {ROLLED_BACK: ""})
    if forced:
        registry.tag(chosen.number, {"forced": forced})
        registry.describe(chosen.number, _FORCED + chosen.description.removeprefix(_FORCED))


def record_rollback(registry: Registry, champion: Version, earlier: list[Version]) -> None:
    restored = earlier[0].number
    registry.tag(champion.number, {ROLLED_BACK: "true"} | _event(f"rolled back to {restored}"))
    registry.tag(restored, _chain(earlier[1:]) | _event(f"restored in place of {champion.number}"))


def _chain(versions: list[Version]) -> dict[str, str]:
    return {REPLACED: " ".join(str(version.number) for version in versions)}


def _event(what: str) -> dict[str, str]:
    user = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return {f"history.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}": f"{user}: {what}"}
