"""The `tissue` step: trains and registers the tissue classifier, or fetches one to reuse."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tissue_model import save_tissue_model
from slidegate.cohorts.patches import PARTS
from slidegate.cohorts.tables import save_csv
from slidegate.errors import InputError, SlidegateError
from slidegate.features.tissue import TissueCard
from slidegate.runtime.files import atomic, code_version, write_text
from slidegate.runtime.progress import Progress
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import (
    PATCH_LIST,
    SPLIT_BY_PATCH,
    ClassResult,
    TissueResult,
    classifier_folder,
    is_trained,
    receipt_of,
    settings_key,
    tissue_filter,
    tissue_job,
)
from slidegate.steps.release.frozen import fetched
from slidegate.study.overrides import flattened
from slidegate.study.workspace import Workspace
from slidegate.training.tissue.job import ACTIVITY, TissueJob


def train_classifier(context: Context) -> str:
    """Leave the study's classifier in reports/tissue, for the later steps."""
    study, workspace = context.study, context.workspace
    assert study.tissue is not None
    with open_store(study, workspace, f"{study.name}-tissue") as store:
        if model := study.tissue.model:
            _reuse(model, workspace)
            result = TissueResult(settings_key=settings_key(study), model=model)
        else:
            result = _train(store, context)
    result.write(workspace)
    tissue_filter(study, workspace, study.tiles)  # A reused one may not suit the study.
    return result.model + (f", {result.accuracy_in_words}" if result.test else "")


def _reuse(model: str, workspace: Workspace) -> None:
    if ":/" not in model:
        _adopt(workspace.locate(model), workspace)
        return
    with fetched(model, workspace) as folder:
        _adopt(folder, workspace)


def _adopt(folder: Path, workspace: Workspace) -> None:
    TissueCard.read(folder)
    with atomic(classifier_folder(workspace)) as temporary:
        shutil.copytree(folder, temporary)
        shutil.rmtree(classifier_folder(workspace), ignore_errors=True)


def _train(store: Store, context: Context) -> TissueResult:
    study, workspace, (job, _) = context.study, context.workspace, tissue_job(context)
    patches = job.patches
    if not is_trained(job, context):
        _run_on_ray(job, context)
    _adopt(job.model, workspace)
    listed = TissueResult.path(workspace).with_name(PATCH_LIST)
    save_csv(patches[["source", "path", "slide", *keys.PATCH_COLUMNS]], listed)

    confusion = np.array(job.record().confusion)
    sizes = pd.crosstab(patches["class"], patches["part"])[PARTS]
    classes = {
        name: ClassResult(patches=sizes.loc[name].to_dict(), predicted=row.tolist())
        for name, row in zip(job.classes, confusion, strict=True)
    }
    test = scores_of(confusion)
    run_id, number = _logged(job, store, test, listed, context)
    return TissueResult(
        settings_key=settings_key(study),
        model=store.registry.uri(number),
        classes=classes,
        test=test,
        split_by_slide=_is_split_by_slide(job),
        run_id=run_id,
    )


def _is_split_by_slide(job: TissueJob) -> bool:
    return bool((job.patches["slide"] != "").all())


def scores_of(confusion: np.ndarray) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that the test patches have."""
    tested = confusion.sum(axis=1) > 0
    f1 = 2 * confusion.diagonal()[tested] / (confusion.sum(0) + confusion.sum(1))[tested]
    return {"accuracy": float(confusion.trace() / confusion.sum()), "f1": float(f1.mean())}


def _run_on_ray(job: TissueJob, context: Context) -> None:
    job.failure.unlink(missing_ok=True)
    receipt_of(job).withdraw()
    context.progress.report(ACTIVITY, note="starting Ray")
    cluster, work = context.ray.cluster(), partial(_work, context.progress)
    if (workers := context.study.compute.workers) > 1:
        error = cluster.together(work, job, workers=workers, scratch=context.workspace.state)
    else:
        ((_, error),) = cluster.spread(work, [job], at_once=1)
    if job.failure.exists():
        raise InputError(job.failure.read_text(encoding="utf-8"))
    if error:
        raise error


def _work(progress: Progress, job: TissueJob) -> None:
    from slidegate.training.process_group import ProcessGroup
    from slidegate.training.tissue.loop import run_job  # Only the workers need torch.

    if receipt_of(job).path.exists() or job.failure.exists():
        return  # Ray restarts a group one of whose workers has left.
    try:
        run_job(job, progress)
    except SlidegateError as error:
        write_text(job.failure, str(error))
        raise
    if ProcessGroup.current().is_first:
        receipt_of(job).write({}, [job.model, job.record_file])
        job.checkpoint.unlink()


def _logged(
    job: TissueJob, store: Store, test: dict[str, float], listed: Path, context: Context
) -> tuple[str, int]:
    """Return the run and the registered version that hold these very weights."""
    weights = TissueCard.read(job.model).network.weights_sha256
    for known in store.registry.versions():
        if known.tags.get("weights") == weights:
            return known.run_id, known.number
    record, params = job.record(), {"backbone": job.backbone.name, "classes": job.classes}
    version = keys.patches(job.patches)
    tags = {"data_version": version, "code_version": code_version(), "weights": weights}
    split = "by slide" if _is_split_by_slide(job) else "by patch"
    caveat = {"mlflow.note.content": f"The test accuracy is {SPLIT_BY_PATCH}."}
    run_id = store.create_run(
        f"{job.backbone.name} {weights[:6]}, split {split}",
        tags={**tags, **context.tags, **({} if _is_split_by_slide(job) else caveat)},
        params=params | {"split": split} | dict(flattened(job.settings.model_dump(), "training.")),
        datasets={"patches": "internal"},
        started=record.started,
    )
    store.log_metrics(run_id, record.history)
    store.log_metrics(run_id, [{f"test/{name}": value for name, value in test.items()}])
    store.log_files(run_id, [listed])
    store.log_text(run_id, context.workspace.params.name, context.study.model_dump_json(indent=1))
    model = store.log_model(run_id, job.model, save_tissue_model)
    store.end_run(run_id, "FINISHED", record.ended)
    return run_id, store.registry.register(model, run_id, tags)
