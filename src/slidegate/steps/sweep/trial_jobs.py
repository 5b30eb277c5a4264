"""Sends trials to Ray's workers."""

from collections.abc import Iterator
from functools import partial

from slidegate.errors import SlidegateError
from slidegate.runtime.files import remove, write_text
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context
from slidegate.steps.sweep.ensembles import receipt_of
from slidegate.training.trials import Trial

_SMALL_TRIALS_PER_GPU = 4
# Tiles in a step times the width, under which a trial leaves most of a GPU idle.
_SMALL_TRIAL = 2_000_000


def run_trials(trials: list[Trial], context: Context) -> Iterator[tuple[str, str]]:
    """Yield each trial's key as it ends, with the reason if it failed and "" if not."""
    if not trials:
        return
    for trial in trials:
        receipt_of(trial).withdraw()
        for stale in set(trial.folder.glob("*")) - {trial.checkpoint}:
            remove(stale)
    cluster, work = context.ray.cluster(), partial(_train_on_worker, context.progress)
    workers, scratch = context.study.compute.workers, context.workspace.state
    small = all(t.tiles_per_step * t.variant.model.width < _SMALL_TRIAL for t in trials)
    alone, several = len(trials) == 1, workers > 1
    outcomes: Iterator[tuple[Trial, SlidegateError | None]]
    # Ray Train takes longer to start than a small trial does to finish.
    if (alone and several) or (not small and (alone or several)):
        outcomes = (
            (t, cluster.together(work, t, workers=workers, scratch=scratch)) for t in trials
        )
    else:
        slots = cluster.gpus * (_SMALL_TRIALS_PER_GPU if small else 1) or cluster.cpus
        outcomes = cluster.spread(work, trials, at_once=min(slots, len(trials)))
    for trial, error in outcomes:
        list(trial.folder.glob("*"))  # Makes NFS notice the files that another node wrote.
        if receipt_of(trial).path.exists():
            yield trial.key, ""
        elif trial.failure.exists():
            yield trial.key, trial.failure.read_text(encoding="utf-8")
        else:
            yield trial.key, str(error or f"It left no result in {trial.folder}.")


def _train_on_worker(progress: Progress, trial: Trial) -> None:
    """Leave a receipt in the trial's folder or, if a retry would end the same way, a failure."""
    from slidegate.training.process_group import ProcessGroup
    from slidegate.training.running import train_trial  # Only the workers need torch.

    if receipt_of(trial).path.exists():
        return  # Ray repeats a call whose worker died, even if it had done its work.
    try:
        train_trial(trial, progress)
    except SlidegateError as error:
        write_text(trial.failure, str(error))
        return
    finally:
        progress.clear(trial.name)
    if ProcessGroup.current().is_first:
        receipt_of(trial).write({}, [trial.weights, trial.result_file])
        trial.checkpoint.unlink()
