"""The `train` step: runs the trials that are not finished, and fixes the candidate."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from slidegate.backends.mlflow.store import open_store
from slidegate.backends.ray.cluster import Cluster, ray_cluster
from slidegate.errors import SlidegateError
from slidegate.runtime import progress
from slidegate.runtime.files import write_text
from slidegate.steps.release.champion import embed_for_champion, rival_of
from slidegate.steps.results import Sweep
from slidegate.steps.sweep.ensembles import Ensemble, plan_sweep
from slidegate.steps.sweep.packaging import fingerprints, package
from slidegate.steps.sweep.seen import keep_fingerprints
from slidegate.steps.sweep.tracking import SweepLog
from slidegate.study.schema import FULL, Study
from slidegate.study.workspace import Workspace
from slidegate.training.trials import Trial

_ACTIVITY = "Training"
_SMALL_TRIALS_PER_GPU = 4
# Tiles in a step times the width, under which a trial leaves most of a GPU idle.
_SMALL_TRIAL = 2_000_000


def train(workspace: Workspace) -> Sweep:
    progress.report(_ACTIVITY)
    study = workspace.resolved_study()
    ensembles = plan_sweep(study, workspace)
    trials = [trial for ensemble in ensembles.values() for trial in ensemble.trials]
    due = list({trial.key: trial for trial in trials if not trial.finished}.values())
    with open_store(study, workspace) as store, SweepLog(store, study, workspace, ensembles) as log:
        log.add_finished()
        for done, _ in enumerate(_run(due, study, workspace), start=1):
            progress.report(_ACTIVITY, done - 0.5, len(due), f"{done} of {len(due)} trials")
            log.add_finished()
        failures = {t.name: t.failure.read_text(encoding="utf-8") for t in trials if not t.finished}
        log.add_failed(failures)
        if not ensembles[FULL].finished:
            name = next(trial.name for trial in ensembles[FULL].trials if not trial.finished)
            raise SlidegateError(f"The trial '{name}' failed. {failures[name]}")

        finished = {name: ensemble for name, ensemble in ensembles.items() if ensemble.finished}
        scores = {name: _validation_auroc(ensemble) for name, ensemble in finished.items()}
        candidate = max(
            (n for n in finished if _can_stand(finished[n], finished[FULL])), key=scores.__getitem__
        )
        # The run keeps its first candidate, since that may since have met an external cohort.
        if "model_uri" not in log.tags:
            keep_fingerprints(store, log.run_id, fingerprints(finished[candidate]))
            with tempfile.TemporaryDirectory() as folder:
                package(finished[candidate], workspace.data_version(), Path(folder))
                log.set_tags(
                    candidate=candidate,
                    weights=finished[candidate].weights_key,
                    model_uri=store.log_model(log.run_id, Path(folder)),
                )
            store.log_metrics(log.run_id, [{"best/validation/auroc": scores[candidate]}])
        candidate = log.tags["candidate"]
        if rival := rival_of(log.tags["weights"], store.registry, study):
            embed_for_champion(store.registry, rival, study, workspace)

    progress.finish(
        _ACTIVITY, f"{len(due)} of {len(trials)} trials were new; candidate: {candidate}"
    )
    return Sweep(
        run_id=log.run_id,
        data_version=workspace.data_version(),
        candidate=candidate,
        model_uri=log.tags["model_uri"],
        validation_auroc=scores,
        failures=failures,
        trained=len(due),
    ).write(workspace)


def _validation_auroc(ensemble: Ensemble) -> float:
    return fmean(trial.result().best["validation/auroc"] for trial in ensemble.trials)


def _can_stand(ensemble: Ensemble, full: Ensemble) -> bool:
    """A candidate reads slides, and answers every task that the study's own model does."""
    same_tasks = ensemble.decider.thresholds.keys() == full.decider.thresholds.keys()
    return ensemble.variant.model.reads_slides and same_tasks


def _run(trials: list[Trial], study: Study, workspace: Workspace) -> Iterator[None]:
    """Yield whenever a trial has ended, with a result or a failure in its folder."""
    if not trials:
        return
    for trial in trials:
        trial.failure.unlink(missing_ok=True)
    progress.report(_ACTIVITY, 0, len(trials), "starting Ray")
    with ray_cluster(study.compute.address, study.compute.gpus) as cluster:
        progress.report(_ACTIVITY, 0, len(trials), f"0 of {len(trials)} trials")
        outcomes: Iterator[tuple[Trial, SlidegateError | None]]
        small = all(t.tiles_per_step * t.variant.model.width < _SMALL_TRIAL for t in trials)
        alone, several = len(trials) == 1, study.compute.workers > 1
        # Ray Train takes longer to start than a small trial does to finish.
        if (alone and several) or (not small and (alone or several)):
            outcomes = (_in_a_team(cluster, trial, study, workspace) for trial in trials)
        else:
            outcomes = _side_by_side(cluster, trials, _SMALL_TRIALS_PER_GPU if small else 1)
        for trial, error in outcomes:
            if error and not trial.finished:
                write_text(trial.failure, str(error))
            yield


def _in_a_team(
    cluster: Cluster, trial: Trial, study: Study, workspace: Workspace
) -> tuple[Trial, SlidegateError | None]:
    with tempfile.TemporaryDirectory(dir=workspace.state) as storage:
        error = cluster.together(
            _run_trial, trial, workers=study.compute.workers, storage=Path(storage)
        )
    return trial, error


def _side_by_side(
    cluster: Cluster, trials: list[Trial], per_gpu: int
) -> Iterator[tuple[Trial, SlidegateError | None]]:
    """As plain tasks in processes that stay up, so that no trial pays Ray Train's start-up."""
    at_once = min(cluster.gpus * per_gpu or cluster.cpus, len(trials))
    gpus = 1 / per_gpu if cluster.gpus else 0
    return cluster.spread(_run_trial, trials, cpus=cluster.cpus // at_once, gpus=gpus)


def _run_trial(trial: Trial) -> None:
    from slidegate.training.running import run_trial  # Only the workers need torch.

    if not trial.finished:
        run_trial(trial)
