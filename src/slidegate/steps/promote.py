"""The `promote` step: moves the champion alias to a version whose verdict still holds."""

from slidegate import progress
from slidegate.backends.mlflow import Store, Version, open_store
from slidegate.errors import InputError, NotPassedError
from slidegate.files import file_digest, key_of
from slidegate.steps.verdicts import GateResult, Promotion
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def conditions(study: Study, workspace: Workspace) -> dict[str, str]:
    """What a verdict was reached under. It lapses when one of these changes."""
    rules = [rule.model_dump() for rule in study.gate], study.evaluation.max_failed_share
    return {
        "data_version": workspace.data_version(),
        "rules": key_of(*rules),
        "slide_attributes": file_digest(workspace.attributes)[:16],
    }


def promote(
    workspace: Workspace, *, version: int | None = None, run_id: str | None = None
) -> Promotion:
    """Promote the version named, that of the run named or, by default, the last one judged."""
    if version is None and run_id is None and GateResult.path(workspace).exists():
        run_id = GateResult.read(workspace).run_id
    study = workspace.resolved_study()
    with open_store(study, workspace) as store:
        chosen = _choose(store, version, run_id)
        if chosen.tags.get("verdict") != "pass":
            raise NotPassedError(
                f"Version {chosen.number}'s verdict is {chosen.tags.get('verdict')}."
            )
        for name, now in conditions(study, workspace).items():
            if chosen.tags.get(name) != now:
                raise NotPassedError(
                    f"Version {chosen.number} passed, but the study's {name.replace('_', ' ')} "
                    "changed since. Run `slidegate gate` for a verdict on the study as it is."
                )
        previous = store.champion()
        if previous != chosen.number:
            store.crown(chosen.number)
    progress.finish("Promoting", f"version {chosen.number} is the champion")
    return Promotion(model=study.name, version=chosen.number, previous=previous)


def _choose(store: Store, number: int | None, run_id: str | None) -> Version:
    versions = store.versions()
    if number is not None:
        versions = [version for version in versions if version.number == number]
        if not versions:
            raise InputError(f"The model '{store.name}' has no version {number}.")
    if run_id is not None:
        verdict = store.get_run(run_id).tags.get("verdict", "none")
        versions = [version for version in versions if version.run_id == run_id]
        if not versions:
            raise NotPassedError(f"Run {run_id} has no registered model. Its verdict: {verdict}.")
    if not versions:
        raise NotPassedError(f"No model of '{store.name}' has passed the gate yet.")
    return versions[0]
