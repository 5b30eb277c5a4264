"""Moves the champion alias: to a version whose verdict still holds, by force, or back."""

import getpass
import os
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from slidegate import progress
from slidegate.backends.mlflow import Store, open_store
from slidegate.backends.registry import Registry, Version
from slidegate.errors import InputError, NotPassedError
from slidegate.files import file_digest, key_of
from slidegate.steps.verdicts import GateResult, Promotion
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

MODEL_CARD = "model-card.md"
ROLLED_BACK = "rolled_back"
_REPLACED = "replaced"
_OF_THE_VERDICT = ("weights", "data_version", "rules", "slide_attributes", "challenged", "verdict")
_LONGEST_REASON = 1000
_FORCED = "**Promoted by force.** The tag `forced` gives the reason.\n\n"
_SEE_CARD = f"\nCohorts, metrics and subgroups are in `{MODEL_CARD}`, among the model's files.\n"


def conditions(study: Study, workspace: Workspace) -> dict[str, str]:
    """What a verdict was reached under. It lapses when one of these changes."""
    return {
        "data_version": workspace.data_version(),
        "rules": _rules_key(study),
        "slide_attributes": file_digest(workspace.attributes)[:16],
    }


def promote(
    workspace: Workspace,
    *,
    version: int | None = None,
    run_id: str | None = None,
    reason: str | None = None,
    submitted: Study | None = None,
) -> Promotion:
    """Promote the version named, that of the run named or, by default, the last one judged.

    A `reason` overrides every objection. A `submitted` study has its data on a cluster, so its
    newest sweep there says what the data version is.
    """
    if reason is not None and not 0 < len(reason.strip()) <= _LONGEST_REASON:
        raise InputError(f"Give the reason in 1 to {_LONGEST_REASON:,} characters.")
    study = submitted or workspace.resolved_study()
    with open_store(study, workspace) as store:
        registry = store.registry
        now, latest = _submitted_state(store, study) if submitted else _state(study, workspace)
        run_id = _run_of(registry, version) if version is not None else run_id or latest
        if run_id is None:
            raise NotPassedError(f"No model of '{study.name}' has been judged yet.")
        tags = store.get_run(run_id).tags
        if registry.version_of(run_id) is None and reason is None:
            verdict = tags.get("verdict", "none")
            raise NotPassedError(f"Run {run_id} has no registered model. Its verdict: {verdict}.")

        with registry.locked() as crown:
            chosen, previous = registry.version_of(run_id), registry.champion()
            objection = _objection(chosen, previous, now, tags)
            if objection and reason is None:
                raise NotPassedError(objection)
            chosen = chosen or record_version(store, run_id)
            if not previous or previous.number != chosen.number:
                forced = f"{reason} (Overridden: {objection})" if objection else ""
                _record_promotion(registry, chosen, previous, forced)
                crown(chosen.number)
    progress.finish("Promoting", f"version {chosen.number} is the champion")
    return Promotion(
        model=study.name,
        version=chosen.number,
        previous=previous and previous.number,
        overridden=objection,
    )


def rollback(study: Study, workspace: Workspace) -> Promotion:
    """Give the alias back to the version that the champion replaced."""
    with open_store(study, workspace) as store:
        registry = store.registry
        if (meant := registry.champion()) is None:
            raise InputError(f"'{study.name}' has no champion to roll back.")
        with registry.locked() as crown:
            champion = registry.champion()
            if champion is None or champion.number != meant.number:
                raise NotPassedError("The champion has just changed. Look, then try again.")
            if not (replaced := champion.tags.get(_REPLACED)):
                raise InputError(f"The champion, version {champion.number}, replaced no other.")
            _run_of(registry, int(replaced))
            registry.tag(
                champion.number, {ROLLED_BACK: "true"} | _event(f"rolled back to {replaced}")
            )
            registry.tag(int(replaced), _event(f"restored in place of {champion.number}"))
            crown(int(replaced))
    return Promotion(model=study.name, version=int(replaced), previous=champion.number)


def record_version(store: Store, run_id: str) -> Version:
    """Register a judged run's model, or bring its version up to date. The registry is locked."""
    run, registry = store.get_run(run_id), store.registry
    if run.experiment != store.name or "verdict" not in run.tags:
        raise InputError(f"Run {run_id} is not a sweep of '{store.name}' that has been judged.")
    counts = {key: value for key, value in run.tags.items() if key.startswith("models_scored.")}
    tags = counts | {key: run.tags[key] for key in _OF_THE_VERDICT}
    if (version := registry.version_of(run_id)) is None:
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
    return next(own for own in registry.versions() if own.number == number)


def _objection(
    chosen: Version | None, champion: Version | None, now: Mapping[str, str], run: Mapping[str, str]
) -> str:
    tags, name = (chosen.tags, f"Version {chosen.number}") if chosen else (run, "The model")
    if tags.get("verdict") != "pass":
        return f"{name}'s verdict is {tags.get('verdict', 'none')}."
    remedy = "Run the gate again, for a verdict on things as they are."
    for key, value in now.items():
        if tags.get(key) != value:
            return f"{name} passed, but the study's {key.replace('_', ' ')} changed since. {remedy}"
    is_champion = champion and chosen and champion.number == chosen.number
    if champion and not is_champion and tags.get("challenged") != str(champion.number):
        return (
            f"{name} has not been compared with the champion, version {champion.number}. {remedy}"
        )
    return ""


def _record_promotion(
    registry: Registry, chosen: Version, previous: Version | None, forced: str
) -> None:
    """Before the alias moves, so that a champion never lacks its record."""
    replaced = str(previous.number) if previous else ""
    what = "forced" if forced else "promoted"
    event = _event(
        what + f" in place of {replaced}" * bool(replaced) + f": {forced}" * bool(forced)
    )
    registry.tag(chosen.number, {_REPLACED: replaced, ROLLED_BACK: ""} | event)
    if forced:
        registry.tag(chosen.number, {"forced": forced})
        registry.describe(chosen.number, _FORCED + chosen.description.removeprefix(_FORCED))


def _event(what: str) -> dict[str, str]:
    user = os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return {f"history.{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}": f"{user}: {what}"}


def _state(study: Study, workspace: Workspace) -> tuple[dict[str, str], str | None]:
    """Today's conditions, and the run that was judged last."""
    judged = GateResult.path(workspace).exists()
    return conditions(study, workspace), GateResult.read(workspace).run_id if judged else None


def _submitted_state(store: Store, study: Study) -> tuple[dict[str, str], str | None]:
    from slidegate.steps.tracking import newest_sweep

    if (sweep := newest_sweep(store)) is None:
        raise NotPassedError(f"'{study.name}' has no sweep on {study.mlflow}.")
    data = {
        key: sweep.tags[key] for key in ("data_version", "slide_attributes") if key in sweep.tags
    }
    return data | {"rules": _rules_key(study)}, sweep.id


def _rules_key(study: Study) -> str:
    return key_of([rule.model_dump() for rule in study.gate], study.evaluation.max_failed_share)


def _run_of(registry: Registry, number: int) -> str:
    for version in registry.versions():
        if version.number == number:
            return version.run_id
    raise InputError(f"The model '{registry.name}' has no version {number}.")
