"""Notices when MLflow has lost what a verdict should have taken into account."""

from pathlib import Path

from slidegate.backends.mlflow.location import own_model_folders
from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import Tracked
from slidegate.evaluation.history import History
from slidegate.steps.context import Context
from slidegate.steps.stored import Stored
from slidegate.steps.sweep.ledger import Ledger
from slidegate.study.workspace import Workspace


class LastChampion(Stored):
    """The champion, as the study's folder last knew it."""

    study: str
    version: int
    model: str | None

    @classmethod
    def path(cls, workspace: Workspace) -> Path:
        return workspace.attempts / "champion.json"


def remember_champion(name: str, tracked: Tracked, workspace: Workspace) -> None:
    if champion := tracked.champion:
        model = tracked.model_of(champion)
        LastChampion(study=name, version=champion.number, model=model).write(workspace)


def lost_records(history: History, ledger: Ledger, store: Store, context: Context) -> list[str]:
    """Return a sentence for each loss, but for those that a person has accepted with a reason."""
    accepted = {h for a in history.attempts if a.accepted and a.verdict for h in a.verdict.holds}
    losses = [
        f"The record of the attempt {name} is damaged or gone, so it could not be counted."
        for name in sorted(ledger.unreadable)
    ]
    lost = _lost_champion(history.now.model, store, context)
    if not lost or lost in accepted:
        remember_champion(store.name, store.tracked(), context.workspace)
    return [loss for loss in (*losses, lost) if loss and loss not in accepted]


def _lost_champion(candidate: str, store: Store, context: Context) -> str:
    tracked, last = store.tracked(), LastChampion.read_if_whole(context.workspace)
    if last is None:  # As in a study of release 0.1.0, whose models outlive a lost database.
        models = [] if tracked.champion else own_model_folders(context.study, context.workspace)
        if strays := sum(not store.knows_model(f"models:/{folder.name}") for folder in models):
            return (
                f"MLflow's database lacks {strays} of the models in the study's folder. If one was "
                "the champion, the candidate has not been compared with it."
            )
        return ""
    is_known = last.model is None or tracked.version_of(last.model)
    if last.model == candidate or (tracked.champion and is_known):
        return ""
    return (
        f"The champion was version {last.version} of '{last.study}' (model {last.model}). The "
        f"registry no longer has it as a champion of '{store.name}', so the candidate has not been "
        "compared with it."
    )
