"""The champion, as the model that a candidate has to match."""

from contextlib import suppress
from dataclasses import dataclass

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import Version
from slidegate.errors import InputError
from slidegate.evaluation.challenge import Champion
from slidegate.features.store import MISSING, OK
from slidegate.inference.card import Card
from slidegate.steps.context import Context
from slidegate.steps.release.frozen import embed_for, fetched, score_frozen
from slidegate.steps.release.versions import require_whole_model
from slidegate.steps.sweep.seen import completed, unchecked_ids
from slidegate.study.schema import Study


def embed_for_champion(rival: Version, store: Store, context: Context) -> None:
    """Make the bags that the champion reads. If it cannot be scored, the gate will say why."""
    with (
        suppress(InputError),
        fetched(store.registry.uri(rival.number), context.workspace) as folder,
    ):
        embed_for(folder, _judged(context.study), context, f"version {rival.number}")


@dataclass(frozen=True)
class ChampionScores:
    predictions: Champion | None = None
    obstacle: str = ""
    """Why there can be no comparison."""
    cause: str = ""
    """The error behind it. It may name a slide, so it stays out of the verdict and the card."""
    notes: tuple[str, ...] = ()


def score_champion(rival: Version, store: Store, context: Context) -> ChampionScores:
    """Score the cohorts that the rules name, without the patients that the champion has seen."""
    study, workspace = context.study, context.workspace
    name = f"Version {rival.number}, the model to match,"
    try:
        require_whole_model(store, rival.source, f"Version {rival.number}")
        with fetched(store.registry.uri(rival.number), workspace) as folder:
            card = Card.read(folder)
            seen = completed(card.seen, store)
            slides = score_frozen(folder, seen, _judged(study), context, f"version {rival.number}")
    except InputError as error:
        return ChampionScores(obstacle=f"{name} cannot be scored.", cause=str(error))
    notes = unchecked_ids(name, seen)
    for cohort, present in slides[slides["status"] != MISSING].groupby("cohort"):
        if failed := (present["status"] != OK).sum():
            notes.append(f"{name} could not score {failed} of {len(present)} slides of '{cohort}'.")
            if failed > study.evaluation.max_failed_share * len(present):
                return ChampionScores(obstacle=notes[-1])
    if leaked := slides.loc[slides["seen"], "patient_id"].nunique():
        notes.append(
            f"{name} was trained or tuned on {leaked} external patients. They are left out of the "
            "comparison with it."
        )
    return ChampionScores(Champion(slides[~slides["seen"]], card.decider), notes=tuple(notes))


def _judged(study: Study) -> list[str]:
    return list(dict.fromkeys(rule.cohort for rule in study.gate))
