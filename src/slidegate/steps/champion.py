"""The champion, as the model that a candidate has to match."""

from contextlib import suppress

from slidegate.backends.registry import Registry, Version
from slidegate.errors import InputError
from slidegate.evaluation.challenge import Champion
from slidegate.features.store import MISSING, OK
from slidegate.inference.card import Card
from slidegate.steps.frozen import embed_for, fetched, score_frozen
from slidegate.steps.versions import predecessors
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


def score_champion(
    registry: Registry, rival: Version, study: Study, workspace: Workspace
) -> tuple[Champion | None, list[str]]:
    """Return its predictions, if it can be scored, and what the verdict should say of it."""
    name = f"Version {rival.number}, the model to match,"
    try:
        with fetched(registry.uri(rival.number), workspace) as folder:
            decider = Card.read(folder).decider
            slides = score_frozen(folder, study, workspace, _judged(study))
    except InputError as error:
        return None, [f"{name} cannot be scored. {error}"]
    remarks = []
    for cohort, own in slides[slides["status"] != MISSING].groupby("cohort"):
        if failed := (own["status"] != OK).sum():
            remarks.append(f"{name} could not score {failed} of {len(own)} slides of '{cohort}'.")
            if failed > study.evaluation.max_failed_share * len(own):
                return None, remarks
    if leaked := slides.loc[slides["seen"], "patient_id"].nunique():
        remarks.append(
            f"{name} was trained or tuned on {leaked} external patients. They are left out of the "
            "comparison with it."
        )
    return Champion(slides[~slides["seen"]], decider), remarks


def _judged(study: Study) -> list[str]:
    return list(dict.fromkeys(rule.cohort for rule in study.gate))
