"""The `gate` step: judges the candidate on the external cohorts, and registers it if it passes."""

import pandas as pd

from slidegate import progress
from slidegate.cohorts.tables import export_csv
from slidegate.evaluation.gate import judge
from slidegate.evaluation.verdict import Verdict
from slidegate.files import code_version, file_digest, key_of
from slidegate.steps.packaging import fingerprints
from slidegate.steps.plan import Ensemble, plan_sweep
from slidegate.steps.promote import conditions
from slidegate.steps.results import Sweep
from slidegate.steps.verdicts import GateResult
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ACTIVITY = "Gate"


def gate(workspace: Workspace) -> GateResult:
    from slidegate.backends.mlflow import open_store

    progress.report(_ACTIVITY)
    study, sweep = workspace.resolved_study(), Sweep.read(workspace)
    judged_under = conditions(study, workspace)
    key = key_of(sweep.run_id, judged_under, file_digest(workspace.feature_index), code_version())
    earlier = GateResult.read(workspace) if GateResult.path(workspace).exists() else None
    if earlier and earlier.key == key:
        verdict = earlier.verdict
    else:
        verdict = _judge(study, plan_sweep(study, workspace)[sweep.candidate], workspace)

    passed, tags = verdict.outcome == "pass", judged_under | {"verdict": verdict.outcome}
    with open_store(study, workspace) as store:
        version = next((v.number for v in store.versions() if v.run_id == sweep.run_id), None)
        if passed and version is None:
            version = store.register(sweep.model_uri, sweep.run_id)
        result = GateResult(
            key=key,
            run_id=sweep.run_id,
            candidate=sweep.candidate,
            verdict=verdict,
            version=version,
            champion=store.champion(),
            promote_now=passed and study.promotion == "auto",
        )
        if version is not None:
            store.tag_version(version, tags)
        store.set_tags(sweep.run_id, tags)
        result.write(workspace)
        store.log_files(sweep.run_id, [GateResult.path(workspace)])
    progress.finish(_ACTIVITY, verdict.outcome.replace("_", " "))
    return result


def _judge(study: Study, candidate: Ensemble, workspace: Workspace) -> Verdict:
    slides = candidate.external(study.named("external"))
    shown = slides.drop(columns=["tiles", "slide_checksum", "input_key"])
    export_csv(shown, workspace.reports / "gate" / "predictions.csv")
    return judge(
        study.gate,
        slides,
        candidate.decider,
        leaks=_leaks(candidate, slides),
        max_failed_share=study.evaluation.max_failed_share,
    )


def _leaks(candidate: Ensemble, slides: pd.DataFrame) -> list[str]:
    seen = fingerprints(candidate)
    copies = slides.loc[
        slides["slide_checksum"].isin(seen.among(slides["slide_checksum"])), "slide_id"
    ]
    patients = sorted(seen.among(slides["patient_id"]))
    return [f"external patient {p}" for p in patients] + [
        f"a copy of external slide {s}" for s in copies
    ]
