"""Moves the champion alias: to a version whose verdict still holds, by force, or back."""

from collections.abc import Mapping
from itertools import dropwhile

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tracked import MODEL_KEY, SWEEP, SWEEP_RUN, Run, Tracked, Version
from slidegate.errors import InputError, NotPassedError
from slidegate.inference.card import Card
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.release.crowning import changing_champion, promotion, undoing
from slidegate.steps.release.frozen import fetched
from slidegate.steps.release.lost_records import remember_champion
from slidegate.steps.release.results import GateResult, Promotion
from slidegate.steps.release.standing import ATTEMPT_ID, HOLDS, NONE
from slidegate.steps.release.versions import record_version, require_whole_model
from slidegate.steps.sweep.ledger import Ledger
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_LONGEST_REASON = 1000


def promote_judged(context: Context) -> str:
    """The `promote` step: promote the model that the gate has just passed."""
    study, workspace = context.study, context.workspace
    with open_store(study, workspace) as store, changing_champion(store):
        # Only now is an interrupted rollback on record.
        judged = GateResult.read(workspace).as_things_stand(store.tracked(), study)
    if not judged.promote_now:
        return "nothing to promote"
    return f"version {promote(study, workspace).version} is the champion"


def promote(
    study: Study,
    workspace: Workspace,
    *,
    version: int | None = None,
    run_id: str | None = None,
    reason: str | None = None,
    force: bool = False,
    submitted: bool = False,
) -> Promotion:
    """Promote the version named, that of the run named or, by default, the last one judged.

    A `reason` lets a pass through that waits for one and, with `force`, overrides every objection.
    A `submitted` study has its data on a cluster, so its newest sweep there says what the data
    version is. Otherwise the splits must be up to date.
    """
    if version is not None and run_id is not None:
        raise InputError("Give a version or a run, not both.")
    if run_id is not None and not run_id.strip():
        raise InputError("The run's id is empty. `slidegate status` lists the ids.")
    if (force or reason is not None) and not 0 < len((reason or "").strip()) <= _LONGEST_REASON:
        raise InputError(f"Give the reason in 1 to {_LONGEST_REASON:,} characters.")
    reason = " ".join((reason or "").split())
    with open_store(study, workspace) as store:
        now, latest = _submitted_state(store, study) if submitted else _state(study, workspace)
        run = _sweep(store, run_id or latest, force) if version is None else None
        if version is not None:  # Before the lock, which would create the registered model.
            _numbered(store.tracked(), version, study)
        with changing_champion(store) as make:
            chosen = _chosen(store, study, version, run)
            tags = chosen.tags if chosen else run.tags if run else {}
            tracked = store.tracked()
            previous = tracked.champion
            objection = _objection(chosen, tags, tracked, now, bool(reason))
            if objection and not force:
                raise NotPassedError(objection)
            if chosen is None:
                assert run is not None
                chosen = record_version(store, run.id)
            if is_new := not previous or previous.number != chosen.number:
                _require_usable(chosen, store, workspace)
                make(promotion(chosen, tracked, reason, objection))
        if reason and not objection and tags.get(HOLDS, NONE) != NONE:
            Ledger(store, None if submitted else workspace.attempts).accept(
                tags[ATTEMPT_ID], reason
            )
        if not submitted:
            remember_champion(study.name, store.tracked(), workspace)
    return Promotion(
        model=study.name,
        version=chosen.number,
        previous=previous and previous.number,
        overridden=objection * is_new,
    )


def rollback(study: Study, workspace: Workspace, *, submitted: bool = False) -> Promotion:
    """Undo the last promotion: give the alias back to the version that the champion replaced."""
    with open_store(study, workspace) as store:
        if (meant := store.registry.champion()) is None:
            raise InputError(f"'{study.name}' has no champion to roll back.")
        with changing_champion(store) as make:
            tracked = store.tracked()
            if tracked.succession()[:1] != [meant.number]:
                raise NotPassedError("The champion has just changed. Look, then try again.")
            before = tracked.succession()[1:]
            earlier = list(dropwhile(lambda n: n == meant.number or not tracked.version(n), before))
            if not earlier:
                gone = " that still exists" * bool(before)
                raise InputError(f"The champion, version {meant.number}, replaced no other{gone}.")
            restored = _numbered(tracked, earlier[0], study)
            _require_usable(restored, store, workspace)
            make(undoing(earlier, meant.number))
        if not submitted:
            remember_champion(study.name, store.tracked(), workspace)
    warnings = [f"Version {before[0]} was deleted, so this goes further back."] * (
        before != earlier
    )
    if (verdict := restored.tags.get("verdict", NONE)) != "pass":
        warnings.append(f"Version {restored.number} has not passed the gate: {_verdict(verdict)}.")
    return Promotion(
        model=study.name, version=restored.number, previous=meant.number, warnings=warnings
    )


def _sweep(store: Store, run_id: str | None, force: bool) -> Run:
    if run_id is None:
        raise NotPassedError(f"No model of '{store.name}' has been judged yet.")
    run = store.get_run(run_id)
    if run.experiment != store.name or not SWEEP.items() <= run.tags.items():
        within = f" It is part of the sweep {run.tags[SWEEP_RUN]}." if SWEEP_RUN in run.tags else ""
        raise InputError(f"Run {run_id} is not a sweep of '{store.name}'.{within}")
    if not force and store.tracked().version_of(run.tags.get(MODEL_KEY)) is None:
        verdict = _verdict(run.tags.get("verdict", NONE))
        raise NotPassedError(f"Run {run_id} has no registered model: {verdict}.")
    return run


def _judged_in(version: Version, tracked: Tracked) -> Run | None:
    """The sweep in which a version's model was judged last, however it came to be registered."""
    model = tracked.model_of(version)
    twins = [
        twin.tags["judged_in"] for twin in tracked.versions_of(model) if "judged_in" in twin.tags
    ]
    if twins:
        return tracked.sweep(twins[0])
    judged = [
        r
        for r in tracked.sweeps
        if model and r.tags.get(MODEL_KEY) == model and "verdict" in r.tags
    ]
    return max(judged, key=lambda run: run.tags["requested"], default=None)


def _chosen(store: Store, study: Study, number: int | None, run: Run | None) -> Version | None:
    """Return the version that is meant, if there is one yet. The registry is locked."""
    tracked = store.tracked()
    if number is not None:
        chosen: Version | None = _numbered(tracked, number, study)
    else:
        chosen = tracked.version_of(run.tags.get(MODEL_KEY) if run else None)
    if chosen and "judged_in" not in chosen.tags and (judged := _judged_in(chosen, tracked)):
        record_version(store, judged.id)  # It was registered by hand, and so lacks its verdict.
        return store.tracked().version(chosen.number)
    return chosen


def _require_usable(version: Version, store: Store, workspace: Workspace) -> None:
    require_whole_model(store, version.source, f"Version {version.number}")
    if store.tracked().model_of(version) is None:  # By hand, anything can be registered.
        with fetched(store.registry.uri(version.number), workspace) as folder:
            Card.read(folder)


def _objection(
    chosen: Version | None,
    tags: Mapping[str, str],
    tracked: Tracked,
    now: Mapping[str, str],
    has_reason: bool,
) -> str:
    name = f"Version {chosen.number}" if chosen else "The model"
    if tags.get("verdict") != "pass":
        return f"{name} has not passed the gate: {_verdict(tags.get('verdict', NONE))}."
    remedy = "Run the gate again, with the settings that made this model."
    for key, value in now.items():
        if tags.get(key) != value:
            return f"{name} passed, but the study's {key.replace('_', ' ')} changed since. {remedy}"
    champion = tracked.champion
    is_champion = champion and chosen and tracked.model_of(champion) == tracked.model_of(chosen)
    if champion and not is_champion and tags.get("challenged") != str(champion.number):
        return (
            f"{name} has not been compared with the champion, version {champion.number}. {remedy}"
        )
    if tags.get(HOLDS, NONE) != NONE and not (has_reason or is_champion):
        return f"{name} passed, but waits for a reason. {tags[HOLDS]} Give it with --reason."
    return ""


def _verdict(tag: str) -> str:
    return "it has not been judged" if tag == NONE else f"its verdict is {tag.replace('_', ' ')}"


def _state(study: Study, workspace: Workspace) -> tuple[dict[str, str], str | None]:
    """Today's conditions, and the run that was judged last."""
    judged = GateResult.read_if_whole(workspace)
    return keys.conditions(study, workspace), judged.run_id if judged else None


def _submitted_state(store: Store, study: Study) -> tuple[dict[str, str], str | None]:
    if (sweep := store.tracked().newest_sweep()) is None:
        raise NotPassedError(f"'{study.name}' has no sweep on {study.mlflow}.")
    data = {
        key: sweep.tags[key] for key in ("data_version", "slide_attributes") if key in sweep.tags
    }
    return data | {"rules": keys.rules(study)}, sweep.id


def _numbered(tracked: Tracked, number: int, study: Study) -> Version:
    if version := tracked.version(number):
        return version
    raise InputError(f"The model '{study.name}' has no version {number}.")
