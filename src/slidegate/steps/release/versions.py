"""Registers a judged model, and keeps its verdict on its version."""

import json

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY, Version
from slidegate.errors import InputError
from slidegate.steps.release.descriptions import MODEL_CARD, describe
from slidegate.steps.release.standing import ATTEMPT_ID, HOLDS, NONE
from slidegate.steps.sweep.model_files import GONE, REMEDY, damage_to

_VERDICT_FILE = "verdict.json"
_OF_THE_VERDICT = (
    *(MODEL_KEY, "data_version", "rules", "slide_attributes", "challenged"),
    *(ATTEMPT_ID, HOLDS, "verdict"),
)


def record_version(store: Store, run_id: str) -> Version:
    """Register a judged run's model, or bring its versions up to date. The registry is locked."""
    run, registry = store.get_run(run_id), store.registry
    if run.experiment != store.name or "verdict" not in run.tags:
        raise InputError(f"Run {run_id} is not a sweep of '{store.name}' that has been judged.")
    counts = {key: value for key, value in run.tags.items() if key.startswith("models_scored.")}
    tags = (
        {"judged_in": run_id} | counts | {key: run.tags.get(key) or NONE for key in _OF_THE_VERDICT}
    )
    if not store.tracked().version_of(run.tags[MODEL_KEY]):
        require_whole_model(store, run.tags["model_uri"], f"The model of run {run_id}")
        registry.register(run.tags["model_uri"], run_id, tags)
    versions, card = (
        store.tracked().versions_of(run.tags[MODEL_KEY]),
        store.text_of(run_id, MODEL_CARD),
    )
    for version in versions:
        if not tags.items() <= version.tags.items():
            outdated = {
                key: "" for key in version.tags.keys() - tags if key.startswith("models_scored.")
            }
            # The verdict goes first and comes back last: no pass meets half-new conditions.
            registry.tag(version.number, {"verdict": NONE} | outdated)
            registry.tag(version.number, tags)
        describe(store, version, card)
    if text := store.text_of(run_id, _VERDICT_FILE):
        numbered = json.loads(text) | {"version": versions[0].number}
        store.log_text(run_id, _VERDICT_FILE, json.dumps(numbered, indent=1, ensure_ascii=False))
    return next(version for version in registry.versions() if version.number == versions[0].number)


def require_whole_model(store: Store, uri: str, name: str) -> None:
    """Refuse a stored model whose files are gone or damaged. `name` says which it is."""
    if not uri.startswith("models:/m-"):  # Registered by hand, from somewhere else.
        return
    if fault := damage_to(store.local_folder(uri)) if store.has_model(uri) else GONE:
        raise InputError(f"{name} cannot be used: {fault}. {REMEDY}")
