"""The champion, as the model that a candidate has to match."""

from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import Version
from slidegate.errors import InputError
from slidegate.evaluation.challenge import Champion
from slidegate.evaluation.history import History
from slidegate.evaluation.predictions import per_patient
from slidegate.features.store import MISSING, OK
from slidegate.inference.card import Card
from slidegate.steps.context import Context
from slidegate.steps.release.frozen import cut_otherwise, embed_for, fetched, score_frozen
from slidegate.steps.release.leaks import leaks_of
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
    """Why it was not scored again. It may name a slide, so it stays out of the verdict."""
    notes: list[str] = field(default_factory=list)


def score_champion(
    rival: Version,
    external: pd.DataFrame,
    every_slide: pd.DataFrame,
    history: History,
    store: Store,
    context: Context,
) -> ChampionScores:
    """Return its predictions for the `external` slides' patients, but for those it has seen.

    Where it cannot be scored again as it was before, its stored predictions serve.
    """
    study, name = context.study, f"version {rival.number}"
    external = external[external["cohort"].isin(_judged(study))]
    stored = history.predictions(store.tracked().model_of(rival))
    fresh, is_seen, cause = pd.DataFrame(), pd.Series(False, external.index), ""
    notes = []
    try:
        require_whole_model(store, rival.source, name.capitalize())
        with fetched(store.registry.uri(rival.number), context.workspace) as folder:
            card = Card.read(folder)
            seen = completed(card.seen, store)
            leaks = leaks_of(name, seen, card.extraction, external, every_slide, store)
            is_seen, notes = leaks.seen, [*unchecked_ids(name.capitalize(), seen), *leaks.notes]
            # Another tool's files do not say all about how they were made, such as which weights.
            if card.imported and (seen.were_remade(every_slide) or stored.files_were_remade):
                raise InputError(
                    f"The study now reads other feature files than those that {name} was trained "
                    "or judged on."
                )
            slides = score_frozen(folder, seen, _judged(study), context, name)
        fresh = per_patient(slides[slides["status"] == OK], card.decider).set_index("patient_id")
        doubtful = stored.of_other_files if card.imported else []
        if unlike := cut_otherwise(name, card.regions, _judged(study), study):
            doubtful = list(stored.patients.index)
            notes += [] if fresh.index.isin(doubtful).all() else unlike
        fresh = fresh[card.decider.headers].drop(doubtful, errors="ignore")
        served = stored.patients.loc[doubtful]
    except InputError as error:
        cause, served = str(error), stored.patients

    unseen = external[~is_seen & (external["status"] != MISSING)]
    served = served[served.index.isin(unseen["patient_id"])]
    patients = pd.concat([fresh[fresh.index.isin(unseen["patient_id"])], served])
    if len(served):
        notes.append(
            f"Version {rival.number} could not be scored again on {len(served)} patients as it was "
            "before, so its stored predictions for them were used."
        )
    if leaked := external.loc[is_seen, "patient_id"].nunique():
        notes.append(
            f"Version {rival.number} was trained or tuned on {leaked} external patients. They are "
            "left out of the comparison with it."
        )
    for cohort, ids in unseen.drop_duplicates("patient_id").groupby("cohort")["patient_id"]:
        if lacking := (~ids.isin(patients.index)).sum():
            gap = (
                f"Version {rival.number}, the model to match, has no prediction for {lacking} of "
                f"the {len(ids)} patients of '{cohort}'."
            )
            if lacking > study.evaluation.max_failed_share * len(ids):
                remedy = " Run the gate once on that version's own features, then on these again."
                return ChampionScores(obstacle=gap + remedy * study.imports_features, cause=cause)
            notes.append(gap)
    return ChampionScores(Champion(rival.number, patients), cause=cause, notes=notes)


def _judged(study: Study) -> list[str]:
    return list(dict.fromkeys(rule.cohort for rule in study.gate))
