"""Moves the champion alias: to a version whose verdict still holds, by force, or back."""

from collections.abc import Mapping

from slidegate.backends.mlflow.registry import Registry, Version
from slidegate.backends.mlflow.store import Store, open_store
from slidegate.errors import InputError, NotPassedError
from slidegate.runtime import progress
from slidegate.runtime.files import file_digest, key_of
from slidegate.steps.release.results import GateResult, Promotion
from slidegate.steps.release.versions import (
    predecessors,
    record_promotion,
    record_rollback,
    record_version,
)
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_LONGEST_REASON = 1000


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
                record_promotion(registry, chosen, previous, forced)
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
            if not (earlier := predecessors(registry, champion)):
                raise InputError(f"The champion, version {champion.number}, replaced no other.")
            record_rollback(registry, champion, earlier)
            crown(earlier[0].number)
    return Promotion(model=study.name, version=earlier[0].number, previous=champion.number)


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


def _state(study: Study, workspace: Workspace) -> tuple[dict[str, str], str | None]:
    """Today's conditions, and the run that was judged last."""
    judged = GateResult.path(workspace).exists()
    return conditions(study, workspace), GateResult.read(workspace).run_id if judged else None


def _submitted_state(store: Store, study: Study) -> tuple[dict[str, str], str | None]:
    from slidegate.steps.sweep.tracking import newest_sweep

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
