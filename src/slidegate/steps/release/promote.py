"""Moves the champion alias: to a version whose verdict still holds, by force, or back."""

from collections.abc import Mapping

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tracked import MODEL_KEY, Tracked, Version
from slidegate.errors import InputError, NotPassedError
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.release.results import GateResult, Promotion
from slidegate.steps.release.versions import (
    record_promotion,
    record_rollback,
    record_version,
    require_whole_model,
)
from slidegate.steps.sweep.tracking import newest_sweep
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_LONGEST_REASON = 1000


def promote_judged(context: Context) -> str:
    """The `promote` step: promote the model that the gate has just passed."""
    promotion = promote(context.study, context.workspace)
    return f"version {promotion.version} is the champion"


def promote(
    study: Study,
    workspace: Workspace,
    *,
    version: int | None = None,
    run_id: str | None = None,
    reason: str | None = None,
    submitted: bool = False,
) -> Promotion:
    """Promote the version named, that of the run named or, by default, the last one judged.

    A `reason` overrides every objection. A `submitted` study has its data on a cluster, so its
    newest sweep there says what the data version is. Otherwise the splits must be up to date.
    """
    if version is not None and run_id is not None:
        raise InputError("Give a version or a run, not both.")
    if reason is not None and not 0 < len(reason.strip()) <= _LONGEST_REASON:
        raise InputError(f"Give the reason in 1 to {_LONGEST_REASON:,} characters.")
    with open_store(study, workspace) as store:
        registry = store.registry
        now, latest = _submitted_state(store, study) if submitted else _state(study, workspace)
        run_id = (
            _numbered(store.tracked(), version, study).run_id
            if version is not None
            else run_id or latest
        )
        if run_id is None:
            raise NotPassedError(f"No model of '{study.name}' has been judged yet.")
        run = store.get_run(run_id)
        if run.experiment != study.name:
            raise InputError(f"Run {run_id} is not a sweep of '{study.name}'.")
        if store.tracked().version_of(run.tags.get(MODEL_KEY)) is None and reason is None:
            verdict = run.tags.get("verdict", "none")
            raise NotPassedError(f"Run {run_id} has no registered model. Its verdict: {verdict}.")

        with registry.locked() as crown:
            tracked = store.tracked()
            chosen, previous = tracked.version_of(run.tags.get(MODEL_KEY)), tracked.champion
            if version is not None:
                chosen = _numbered(tracked, version, study)
            objection = _objection(chosen, previous, now, run.tags)
            if objection and reason is None:
                raise NotPassedError(objection)
            chosen = chosen or record_version(store, run_id)
            if not previous or previous.number != chosen.number:
                require_whole_model(store, chosen.source, f"Version {chosen.number}")
                forced = f"{reason} (Overridden: {objection})" if objection else ""
                record_promotion(registry, chosen, tracked, forced)
                crown(chosen.number)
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
            champions = store.tracked().champions()
            if not champions or champions[0].number != meant.number:
                raise NotPassedError("The champion has just changed. Look, then try again.")
            if not (earlier := champions[1:]):
                raise InputError(f"The champion, version {meant.number}, replaced no other.")
            require_whole_model(store, earlier[0].source, f"Version {earlier[0].number}")
            record_rollback(registry, meant, earlier)
            crown(earlier[0].number)
    return Promotion(model=study.name, version=earlier[0].number, previous=meant.number)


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
    judged = GateResult.read_if_whole(workspace)
    return keys.conditions(study, workspace), judged.run_id if judged else None


def _submitted_state(store: Store, study: Study) -> tuple[dict[str, str], str | None]:
    if (sweep := newest_sweep(store)) is None:
        raise NotPassedError(f"'{study.name}' has no sweep on {study.mlflow}.")
    data = {
        key: sweep.tags[key] for key in ("data_version", "slide_attributes") if key in sweep.tags
    }
    return data | {"rules": keys.rules(study)}, sweep.id


def _numbered(tracked: Tracked, number: int, study: Study) -> Version:
    for version in tracked.versions:
        if version.number == number:
            return version
    raise InputError(f"The model '{study.name}' has no version {number}.")
