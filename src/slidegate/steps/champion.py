"""The champion, as the model that a candidate has to match."""

from contextlib import suppress

from slidegate.backends.registry import Registry, Version
from slidegate.errors import InputError
from slidegate.evaluation.challenge import Champion
from slidegate.inference.card import Card
from slidegate.steps.frozen import embed_for, fetched, score_frozen
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace


def rival_of(weights: str, champion: Version | None, study: Study) -> Version | None:
    """The champion, unless the candidate's weights are the champion's own."""
    return champion if champion and study.gate and champion.tags.get("weights") != weights else None


def embed_for_champion(
    registry: Registry, rival: Version, study: Study, workspace: Workspace
) -> None:
    """While the GPUs are at hand. If the champion cannot be scored, the gate will say why."""
    with suppress(InputError), fetched(registry.uri(rival.number), workspace) as folder:
        embed_for(folder, study, workspace, _judged(study))


def score_champion(
    registry: Registry, rival: Version, study: Study, workspace: Workspace
) -> tuple[Champion | None, str]:
    """Return its predictions, if it can be scored, and what the verdict should say of it."""
    try:
        with fetched(registry.uri(rival.number), workspace) as folder:
            decider = Card.read(folder).decider
            slides = score_frozen(folder, study, workspace, _judged(study))
    except InputError as error:
        return None, f"The champion, version {rival.number}, cannot be scored. {error}"
    note = ""
    if leaked := slides.loc[slides["seen"], "patient_id"].nunique():
        note = (
            f"The champion, version {rival.number}, was trained or tuned on {leaked} external "
            "patients. They are left out of the comparison with it."
        )
    return Champion(slides[~slides["seen"]], decider), note


def _judged(study: Study) -> list[str]:
    return list(dict.fromkeys(rule.cohort for rule in study.gate))
