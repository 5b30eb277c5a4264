"""The `gate` step: judges the candidate on the external cohorts, and registers it if it passes."""

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.cohorts.tables import export_csv
from slidegate.evaluation.gate import judge
from slidegate.evaluation.verdict import Verdict
from slidegate.reports.model_card import model_card
from slidegate.runtime.files import key_of, write_text
from slidegate.steps import demands
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import TissueResult
from slidegate.steps.release.champion import ChampionScores, score_champion
from slidegate.steps.release.results import GateResult
from slidegate.steps.release.standing import rival_of, verdict_tags
from slidegate.steps.release.versions import MODEL_CARD, record_version
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.attempts import models_scored
from slidegate.steps.sweep.ensembles import Ensemble, for_people, plan_sweep
from slidegate.steps.sweep.packaging import fingerprints
from slidegate.steps.sweep.scores import external_slides, scores_of


def gate(context: Context) -> str:
    """Write the verdict and the model card, and record them in MLflow."""
    study, workspace = context.study, context.workspace
    sweep, card = Sweep.read(workspace), GateResult.path(workspace).with_name(MODEL_CARD)
    with open_store(study, workspace) as store:
        result, text = _judged(sweep, store, context)
        write_text(card, text)
        result.write(workspace)
        store.log_files(sweep.run_id, [GateResult.path(workspace), card])
        store.add_to_model(sweep.model_uri, card)
        store.set_tags(sweep.run_id, verdict_tags(result, context))
        if result.verdict.outcome == "pass" or store.tracked().version_of(sweep.model_key):
            with store.registry.locked():
                record_version(store, sweep.run_id)
        result.as_things_stand(store.tracked(), study).write(workspace)
    return result.verdict.outcome.replace("_", " ")


def _judged(sweep: Sweep, store: Store, context: Context) -> tuple[GateResult, str]:
    """Return the verdict and the model card."""
    study, workspace, tracked = context.study, context.workspace, store.tracked()
    key, external = key_of(demands.gate(context).inputs), study.named("external")
    candidate = plan_sweep(context)[sweep.candidate]
    rival = rival_of(sweep.model_key, tracked, study)
    champion = score_champion(rival, store, context) if rival else ChampionScores()
    verdict, scored = _verdict(candidate, champion, context), models_scored(tracked, external)
    card = model_card(
        study,
        candidate.variant,
        verdict=verdict,
        data_version=sweep.data_version,
        cohorts=AuditResult.read(workspace).audit.cohorts,
        scores=scores_of(candidate, external),
        models_scored=scored,
        classifier=TissueResult.read(workspace).model if study.tissue else "",
    )
    result = GateResult(
        key="" if champion.obstacle else key,
        cause=champion.cause,
        run_id=sweep.run_id,
        candidate=sweep.candidate,
        verdict=verdict,
        challenged=rival.number if rival else None,
        models_scored=scored,
    )
    return result, card


def _verdict(candidate: Ensemble, champion: ChampionScores, context: Context) -> Verdict:
    study = context.study
    slides = external_slides(candidate, study.named("external"))
    slides["seen"] = fingerprints(candidate).covers(slides)
    export_csv(for_people(slides), GateResult.path(context.workspace).with_name("predictions.csv"))
    verdict = judge(
        study.gate,
        slides,
        candidate.decider,
        max_failed_share=study.evaluation.max_failed_share,
        champion=champion.predictions,
        obstacle=champion.obstacle,
    )
    return verdict.model_copy(update={"notes": list(champion.notes)})
