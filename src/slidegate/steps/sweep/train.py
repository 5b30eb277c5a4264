"""The `train` step: runs the trials that are not finished, and fixes the candidate."""

import tempfile
from pathlib import Path

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tracked import MODEL_KEY, SWEEP
from slidegate.errors import SlidegateError
from slidegate.inference.card import ENCODER_FILE
from slidegate.steps.context import Context
from slidegate.steps.results import Sweep
from slidegate.steps.sweep.ensembles import Ensemble, plan_sweep, trials_of
from slidegate.steps.sweep.model_files import model_faults, vouch_for
from slidegate.steps.sweep.packaging import fingerprints, package
from slidegate.steps.sweep.search import winners
from slidegate.steps.sweep.seen import keep_fingerprints
from slidegate.steps.sweep.tracking import SweepLog
from slidegate.steps.sweep.trial_jobs import run_trials
from slidegate.study.variants import FULL

_ACTIVITY = "Training"


def train(context: Context) -> str:
    """Train what is lacking, log the sweep to MLflow, and store the best variant as a model."""
    study, workspace, ensembles = context.study, context.workspace, plan_sweep(context)
    trials = trials_of(ensembles)
    due = {t.key: t for e in ensembles.values() for t in e.trials if e.faults(t)}
    with open_store(study, workspace) as store, SweepLog(store, context, ensembles) as log:
        log.add_finished([trial for trial in trials if trial.key not in due])
        failures: dict[str, str] = {}
        for done, (key, failure) in enumerate(run_trials(list(due.values()), context), start=1):
            context.progress.report(_ACTIVITY, done - 0.5, len(due), f"{done} of {len(due)} trials")
            ended = [trial for trial in trials if trial.key == key]
            if failure:
                failures |= {trial.name: failure for trial in ended}
                log.add_failed(ended, failure)
            else:
                log.add_finished(ended)
        # The run keeps its first candidate, since that may since have met an external cohort.
        first = log.tags.get("candidate", "")
        variants = winners(ensembles, kept=[first])
        for trial in variants[FULL].trials:
            if trial.name in failures:
                raise SlidegateError(f"The trial '{trial.name}' failed. {failures[trial.name]}")

        finished = {name: ensemble for name, ensemble in variants.items() if ensemble.finished}
        scores = {name: e.validation_auroc for name, e in ensembles.items() if e.finished}
        eligible = [e for e in finished.values() if _can_stand(e, finished[FULL])]
        best = max(eligible, key=lambda e: (e.point == first, scores[e.point]))
        log.add_choice(best, scores)
        log.set_tags(
            **{MODEL_KEY: best.model_key},
            trials=" ".join(trial.key for trial in best.trials),
            features=best.features.key,
            model_uri=_stored_model(best, store, log.run_id, context),
        )

    Sweep(
        run_id=log.run_id,
        data_version=workspace.data_version(),
        candidate=best.name,
        model_uri=log.tags["model_uri"],
        models={name: ensemble.model_key for name, ensemble in finished.items()},
        points={name: ensemble.point for name, ensemble in finished.items()},
        validation_auroc=scores,
        failures=dict(sorted(failures.items())),
        trained=len(due),
        variant_runs=log.variant_runs,
        trial_runs=log.trial_runs,
    ).write(workspace)
    return f"{len(due)} of {len(trials)} trials were new; candidate: {best.point}"


def _stored_model(candidate: Ensemble, store: Store, run_id: str, context: Context) -> str:
    """Return the model's URI. It is stored once, however many sweeps choose it."""
    earlier = store.find_runs(**SWEEP, **{MODEL_KEY: candidate.model_key})
    uri = next(filter(store.knows_model, (run.tags["model_uri"] for run in earlier)), None)
    if uri and run_id not in {run.id for run in earlier}:
        store.link_model(run_id, uri)
    digest = context.checksums.of_file
    if uri and store.has_model(uri) and not model_faults(store.local_folder(uri), digest):
        return uri
    keep_fingerprints(store, run_id, fingerprints(candidate))
    with tempfile.TemporaryDirectory(dir=context.workspace.state) as folder:
        package(candidate, context.workspace.data_version(), Path(folder))
        if uri:  # In place, since a registered version may point at it.
            store.write_model(uri, Path(folder))
        else:
            uri = store.log_model(run_id, Path(folder))
    store.store_once(uri, ENCODER_FILE)
    vouch_for(store.local_folder(uri))
    return uri


def _can_stand(ensemble: Ensemble, full: Ensemble) -> bool:
    """A candidate reads slides, and answers every task that the study's own model does."""
    same_tasks = ensemble.decider.thresholds.keys() == full.decider.thresholds.keys()
    return ensemble.variant.model.reads_slides and same_tasks
