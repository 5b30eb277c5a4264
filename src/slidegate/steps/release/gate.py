"""The `gate` step: judges the candidate on the external cohorts, and registers it if it passes."""

import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.cohorts.tables import export_csv
from slidegate.evaluation.attempts import predictions_of
from slidegate.evaluation.gate import judge
from slidegate.evaluation.history import History
from slidegate.evaluation.predictions import per_patient
from slidegate.evaluation.verdict import Verdict
from slidegate.features.store import OK
from slidegate.reports.model_card import CardFacts, model_card
from slidegate.runtime.files import key_of, write_text
from slidegate.steps import demands
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import TissueResult
from slidegate.steps.release.champion import ChampionScores, score_champion
from slidegate.steps.release.descriptions import MODEL_CARD
from slidegate.steps.release.frozen import cut_otherwise
from slidegate.steps.release.leaks import (
    copies_among_external,
    counted_twice,
    leaks_of,
    pretraining_notes,
)
from slidegate.steps.release.lost_records import lost_records
from slidegate.steps.release.results import GateResult
from slidegate.steps.release.standing import rival_of, verdict_tags
from slidegate.steps.release.versions import record_version
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.ensembles import Ensemble, for_people
from slidegate.steps.sweep.ledger import Ledger, attempt_of
from slidegate.steps.sweep.packaging import fingerprints
from slidegate.steps.sweep.scores import external_slides, scores_of
from slidegate.steps.sweep.search import chosen


def gate(context: Context) -> str:
    """Write the verdict and the model card, and record them in MLflow."""
    study, workspace = context.study, context.workspace
    sweep, card = Sweep.read(workspace), GateResult.path(workspace).with_name(MODEL_CARD)
    with open_store(study, workspace) as store:
        result, text = _judged(sweep, store, context)
        write_text(card, text)
        store.log_files(sweep.run_id, [card])
        store.log_text(sweep.run_id, GateResult.path(workspace).name, result.for_the_record())
        store.set_tags(sweep.run_id, verdict_tags(result, context))
        if result.verdict.outcome == "pass" or store.tracked().version_of(sweep.model_key):
            with store.registry.locked():
                record_version(store, sweep.run_id)
        store.add_to_model(sweep.model_uri, card)
        result.as_things_stand(store.tracked(), study).write(workspace)
    return result.verdict.outcome.replace("_", " ")


def _judged(sweep: Sweep, store: Store, context: Context) -> tuple[GateResult, str]:
    """Judge the candidate, and keep the attempt. Returns the verdict and the model card."""
    study, workspace, tracked = context.study, context.workspace, store.tracked()
    key, external = key_of(demands.gate(context).inputs), study.named("external")
    candidate, ledger = chosen(context)[sweep.candidate], Ledger(store, workspace.attempts)
    history = ledger.history(attempt_of(sweep, candidate, context), candidate.tasks)
    slides = external_slides(candidate, external)
    slides["copy_of"] = slides["slide_id"].map(copies_among_external(candidate, context))
    champion = ChampionScores()
    if rival := rival_of(sweep.model_key, tracked, study):
        champion = score_champion(rival, slides, candidate.slides, history, store, context)
    holds = history.holds(study.labels, has_rival=bool(rival))
    holds += lost_records(history, ledger, store, context)
    verdict = _verdict(candidate, slides, champion, history, holds, store, context)

    ours = per_patient(slides[slides["status"] == OK], candidate.decider).set_index("patient_id")
    predictions = {sweep.model_key: predictions_of(ours[candidate.decider.headers])}
    if rival and champion.predictions and (theirs := tracked.model_of(rival)):
        # Only a model's first prediction for a patient is ever used.
        known = history.predictions(theirs).patients.index
        predictions[theirs] = predictions_of(
            champion.predictions.patients.drop(known, errors="ignore")
        )
    attempt = history.now.model_copy(update={"verdict": verdict, "predictions": predictions})
    result = GateResult(
        key="" if champion.obstacle else key,
        cause=champion.cause,
        run_id=sweep.run_id,
        attempt=ledger.add(attempt, candidate.tasks),
        candidate=sweep.candidate,
        verdict=verdict,
        challenged=rival.number if rival else None,
        models_scored={cohort: history.models_scored(cohort) for cohort in external},
    )
    facts = CardFacts(
        study=study,
        name=candidate.point,
        variant=candidate.variant,
        imported=candidate.features.imported,
        classifier=TissueResult.read(workspace).model if study.tissue else "",
        data_version=sweep.data_version,
        verdict=verdict,
        audit=AuditResult.read(workspace).audit,
        slides=candidate.slides,
        learnt_from=candidate.learnt_from,
        scores=scores_of(candidate, external),
        models_scored=result.models_scored,
        earlier=history.worth_showing(but_for=result.attempt),
    )
    return result, model_card(facts)


def _verdict(
    candidate: Ensemble,
    slides: pd.DataFrame,
    champion: ChampionScores,
    history: History,
    holds: list[str],
    store: Store,
    context: Context,
) -> Verdict:
    study, extraction = context.study, candidate.features.extraction
    leaks = leaks_of(
        "the candidate", fingerprints(candidate), extraction, slides, candidate.slides, store
    )
    slides = slides.assign(seen=leaks.seen)
    export_csv(for_people(slides), GateResult.path(context.workspace).with_name("predictions.csv"))
    verdict = judge(
        study.gate,
        slides,
        candidate.decider,
        max_failed_share=study.evaluation.max_failed_share,
        champion=champion.predictions,
        obstacle=champion.obstacle,
        doubts=counted_twice(slides, {rule.cohort for rule in study.gate}),
        attempts={cohort: history.number(cohort) for cohort in study.named("external")},
        strata=study.strata,
    )
    notes = [*verdict.notes, *leaks.notes, *pretraining_notes(candidate, slides), *champion.notes]
    notes += cut_otherwise("the candidate", candidate.regions, study.named("external"), study)
    return verdict.model_copy(update={"notes": notes, "holds": holds})
