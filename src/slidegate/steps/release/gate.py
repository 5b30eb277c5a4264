"""The `gate` step: judges the candidate on the external cohorts, and registers it if it passes."""

from pathlib import Path

from slidegate.backends.mlflow.registry import Version
from slidegate.backends.mlflow.store import Store, open_store
from slidegate.cohorts.tables import export_csv
from slidegate.evaluation.gate import judge
from slidegate.evaluation.verdict import Verdict
from slidegate.reports.model_card import model_card
from slidegate.runtime import progress
from slidegate.runtime.files import code_version, file_digest, key_of, write_text
from slidegate.steps.embed.tissue_result import TissueResult
from slidegate.steps.release.champion import Opposition, rival_of, score_champion
from slidegate.steps.release.promote import conditions
from slidegate.steps.release.results import GateResult
from slidegate.steps.release.versions import MODEL_CARD, record_version, was_rolled_back
from slidegate.steps.results import AuditResult, Sweep
from slidegate.steps.sweep.attempts import models_scored
from slidegate.steps.sweep.ensembles import Ensemble, for_people, plan_sweep
from slidegate.steps.sweep.packaging import fingerprints
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ACTIVITY = "Gate"


def gate(workspace: Workspace) -> GateResult:
    progress.report(_ACTIVITY)
    study, sweep = workspace.resolved_study(), Sweep.read(workspace)
    with open_store(study, workspace) as store:
        registry, champion = store.registry, store.registry.champion()
        # The champion's own verdict is against the one before it, so being crowned changes nothing.
        reigns = bool(champion and champion.run_id == sweep.run_id)
        inputs = conditions(study, workspace), file_digest(workspace.feature_index), code_version()
        key = key_of(sweep.run_id, *inputs)
        result = GateResult.read(workspace) if GateResult.path(workspace).exists() else None
        now = champion.number if champion else None
        if not (result and result.key == key and (reigns or result.challenged == now)):
            result = _judged(key, store, champion, study, workspace)

        tags = conditions(study, workspace) | {
            "verdict": result.verdict.outcome,
            "challenged": str(result.challenged or ""),
            **{f"models_scored.{name}": str(n) for name, n in result.models_scored.items()},
        }
        passed = result.verdict.outcome == "pass"
        result.write(workspace)
        store.log_files(sweep.run_id, [GateResult.path(workspace), _card_file(workspace)])
        store.add_to_model(sweep.model_uri, _card_file(workspace))
        store.set_tags(sweep.run_id, tags)
        version = registry.version_of(sweep.run_id)
        if passed or version:
            with registry.locked():
                version = record_version(store, sweep.run_id)
        # What a person has rolled back, only a person promotes again.
        refused = version is not None and was_rolled_back(registry, version.tags["weights"])

    standing = {
        "version": version and version.number,
        "champion": now,
        "promote_now": passed and study.promotion == "auto" and not refused,
    }
    progress.finish(_ACTIVITY, result.verdict.outcome.replace("_", " "))
    return result.model_copy(update=standing).write(workspace)


def _judged(
    key: str, store: Store, champion: Version | None, study: Study, workspace: Workspace
) -> GateResult:
    GateResult.path(workspace).unlink(missing_ok=True)
    sweep = Sweep.read(workspace)
    candidate = plan_sweep(study, workspace)[sweep.candidate]
    rival = rival_of(candidate.weights_key, store.registry, study)
    opposition = score_champion(store, rival, study, workspace) if rival else Opposition()
    verdict = _verdict(candidate, opposition, study, workspace)
    scored = models_scored(store, study.named("external"))
    card = model_card(
        study,
        candidate.variant,
        verdict=verdict,
        data_version=sweep.data_version,
        cohorts=AuditResult.read(workspace).audit.cohorts,
        scores=candidate.scores(study.named("external")),
        models_scored=scored,
        classifier=TissueResult.read(workspace).model if study.tissue else "",
    )
    write_text(_card_file(workspace), card)
    return GateResult(
        key="" if opposition.obstacle else key,  # An obstacle may pass, so it is tried again.
        cause=opposition.cause,
        run_id=sweep.run_id,
        candidate=sweep.candidate,
        verdict=verdict,
        challenged=champion.number if champion else None,
        models_scored=scored,
    )


def _verdict(
    candidate: Ensemble, opposition: Opposition, study: Study, workspace: Workspace
) -> Verdict:
    slides = candidate.external(study.named("external"))
    slides["seen"] = fingerprints(candidate).covers(slides)
    export_csv(for_people(slides), workspace.reports / "gate" / "predictions.csv")
    verdict = judge(
        study.gate,
        slides,
        candidate.decider,
        max_failed_share=study.evaluation.max_failed_share,
        champion=opposition.champion,
        obstacle=opposition.obstacle,
    )
    return verdict.model_copy(update={"notes": list(opposition.notes)})


def _card_file(workspace: Workspace) -> Path:
    return workspace.reports / "gate" / MODEL_CARD
