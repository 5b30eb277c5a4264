"""The champion, as the model that a candidate has to match."""

from contextlib import suppress
from dataclasses import dataclass

from slidegate.backends.mlflow.registry import Registry, Version
from slidegate.backends.mlflow.store import Store
from slidegate.errors import InputError
from slidegate.evaluation.challenge import Champion
from slidegate.features.store import MISSING, OK
from slidegate.inference.card import Card
from slidegate.steps.release.frozen import embed_for, fetched, score_frozen
from slidegate.steps.release.versions import predecessors
from slidegate.steps.sweep.seen import completed, unchecked_ids
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def rival_of(weights: str, registry: Registry, study: Study) -> Version | None:
    """The champion or, if the candidate has the champion's own weights, the one before it."""
    champion = registry.champion() if study.gate else None
    line = [champion, *predecessors(registry, champion)] if champion else []
    return next((version for version in line if version.tags.get("weights") != weights), None)


def embed_for_champion(
    registry: Registry, rival: Version, study: Study, workspace: Workspace
) -> None:
    """While the GPUs are at hand. If the champion cannot be scored, the gate will say why."""
    with suppress(InputError), fetched(registry.uri(rival.number), workspace) as folder:
        embed_for(folder, study, workspace, _judged(study))


@dataclass(frozen=True)
class Opposition:
    champion: Champion | None = None
    obstacle: str = ""
    """Why there can be no comparison."""
    cause: str = ""
    """The error behind it. It may name a slide, so it stays out of the verdict and the card."""
    notes: tuple[str, ...] = ()


def score_champion(store: Store, rival: Version, study: Study, workspace: Workspace) -> Opposition:
    name = f"Version {rival.number}, the model to match,"
    try:
        with fetched(store.registry.uri(rival.number), workspace) as folder:
            card = Card.read(folder)
            seen = completed(card.seen, store)
            slides = score_frozen(folder, seen, study, workspace, _judged(study))
    except InputError as error:
        return Opposition(obstacle=f"{name} cannot be scored.", cause=str(error))
    notes = unchecked_ids(name, seen)
    for cohort, own in slides[slides["status"] != MISSING].groupby("cohort"):
        if failed := (own["status"] != OK).sum():
            notes.append(f"{name} could not score {failed} of {len(own)} slides of '{cohort}'.")
            if failed > study.evaluation.max_failed_share * len(own):
                return Opposition(obstacle=notes[-1])
    if leaked := slides.loc[slides["seen"], "patient_id"].nunique():
        notes.append(
            f"{name} was trained or tuned on {leaked} external patients. They are left out of the "
            "comparison with it."
        )
    return Opposition(Champion(slides[~slides["seen"]], card.decider), notes=tuple(notes))


def _judged(study: Study) -> list[str]:
    return list(dict.fromkeys(rule.cohort for rule in study.gate))
