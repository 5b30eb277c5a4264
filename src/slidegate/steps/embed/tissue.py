"""The `tissue` step: trains and registers the tissue classifier, or fetches one to reuse."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate.backends.mlflow.store import Store, open_store
from slidegate.backends.mlflow.tissue_model import save_tissue_model
from slidegate.backends.ray.cluster import ray_cluster
from slidegate.cohorts.patches import PARTS, list_patches
from slidegate.cohorts.tables import save_csv
from slidegate.errors import InputError, SlidegateError
from slidegate.features.recipes import PinnedEncoder, pin_encoder
from slidegate.features.tissue import TissueCard
from slidegate.runtime import progress
from slidegate.runtime.files import atomic, code_version, key_of, write_text
from slidegate.steps.data.sources import checksums_of
from slidegate.steps.embed.tissue_result import (
    ClassResult,
    TissueResult,
    classifier_folder,
    settings_key,
    tissue_filter,
    tumour_classes,
)
from slidegate.steps.release.frozen import fetched
from slidegate.steps.sweep.tracking import kubeflow_tags
from slidegate.study.overrides import flattened
from slidegate.study.schema import Study
from slidegate.study.tissue import Tissue
from slidegate.study.workspace import Workspace
from slidegate.training.tissue.job import ACTIVITY, TissueJob

_VERSIONED = ["checksum", "class", "mpp", "part"]


def train_classifier(workspace: Workspace) -> TissueResult:
    study = workspace.resolved_study()
    if study.tissue is None:
        raise InputError("The study has no `tissue` section.")
    progress.report(ACTIVITY)
    TissueResult.path(workspace).unlink(missing_ok=True)
    with open_store(study, workspace, f"{study.name}-tissue") as store:
        if model := study.tissue.model:
            _reuse(model, workspace)
            result = TissueResult(settings_key=settings_key(study), model=model)
        else:
            result = _train(study.tissue, study, store, workspace)
    result.write(workspace)
    tissue_filter(study, workspace, study.tiles)  # A reused one may not suit the study.
    score = f", test accuracy {result.test['accuracy']:.3f}" if result.test else ""
    progress.finish(ACTIVITY, result.model + score)
    return result


def pin_backbone(tissue: Tissue, workspace: Workspace) -> tuple[PinnedEncoder, Path]:
    weights = workspace.locate(tissue.backbone.weights) if tissue.backbone.weights else None
    pinned, weights = pin_encoder(tissue.backbone.name, weights)
    if not pinned.recipe.shareable:
        raise InputError(
            f"tissue.backbone: a registered model carries its classifier, which {pinned.name}'s "
            "licence may forbid. Choose one of timm's own models."
        )
    # The whole network, on pixels between −1 and 1, as in the paper.
    changes = {"pooling": "native", "mean": (0.5,) * 3, "std": (0.5,) * 3}
    return pinned.model_copy(update={"recipe": pinned.recipe.model_copy(update=changes)}), weights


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


def _train(tissue: Tissue, study: Study, store: Store, workspace: Workspace) -> TissueResult:
    patches = list_patches(tissue, workspace, checksums_of(workspace))
    tumour_classes(tissue.tumour, sorted(patches["class"].unique()))
    backbone, weights = pin_backbone(tissue, workspace)
    version = key_of(patches[_VERSIONED].to_numpy().tolist())
    scale = study.tiles.size, study.tiles.mpp[0], study.tiles.tolerance
    code = code_version("training/tissue", "models/tissue.py")
    key = key_of(version, backbone.model_dump(), tissue.training.model_dump(), scale, code)
    folder = workspace.trials / f"tissue-{key}"
    job = TissueJob(patches, backbone, weights, study.tiles, tissue.training, folder)
    if not job.record_file.exists():
        _run_on_ray(job, study, workspace)
    _adopt(job.model, workspace)
    listed = TissueResult.path(workspace).with_name("patches.csv")
    save_csv(patches[["source", "path", *_VERSIONED]], listed)

    confusion = np.array(job.record().confusion)
    sizes = pd.crosstab(patches["class"], patches["part"])[PARTS]
    classes = {
        name: ClassResult(patches=sizes.loc[name].to_dict(), predicted=row.tolist())
        for name, row in zip(job.classes, confusion, strict=True)
    }
    test = scores_of(confusion)
    run_id, number = _logged(job, store, tissue, version, test, listed, workspace)
    return TissueResult(
        settings_key=settings_key(study),
        model=store.registry.uri(number),
        classes=classes,
        test=test,
        run_id=run_id,
    )


def scores_of(confusion: np.ndarray) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that the test patches have."""
    tested = confusion.sum(axis=1) > 0
    f1 = 2 * confusion.diagonal()[tested] / (confusion.sum(0) + confusion.sum(1))[tested]
    return {"accuracy": float(confusion.trace() / confusion.sum()), "f1": float(f1.mean())}


def _run_on_ray(job: TissueJob, study: Study, workspace: Workspace) -> None:
    job.failure.unlink(missing_ok=True)
    progress.report(ACTIVITY, note="starting Ray")
    with (
        ray_cluster(study.compute.address, study.compute.gpus) as cluster,
        tempfile.TemporaryDirectory(dir=workspace.state) as storage,
    ):
        workers = study.compute.workers
        if workers > 1:
            error = cluster.together(_work, job, workers=workers, storage=Path(storage))
        else:
            ((_, error),) = cluster.spread(
                _work, [job], cpus=cluster.cpus, gpus=min(cluster.gpus, 1)
            )
    if job.failure.exists():
        raise InputError(job.failure.read_text(encoding="utf-8"))
    if error:
        raise error


def _work(job: TissueJob) -> None:
    from slidegate.training.tissue.loop import run_job  # Only the workers need torch.

    if job.record_file.exists() or job.failure.exists():
        return  # Ray restarts a team one of whose workers has left.
    try:
        run_job(job)
    except SlidegateError as error:
        write_text(job.failure, str(error))
        raise


def _logged(
    job: TissueJob,
    store: Store,
    tissue: Tissue,
    version: str,
    test: dict[str, float],
    listed: Path,
    workspace: Workspace,
) -> tuple[str, int]:
    """Return the run and the registered version that hold these very weights."""
    weights = TissueCard.read(job.model).network.weights_sha256
    for known in store.registry.versions():
        if known.tags.get("weights") == weights:
            return known.run_id, known.number
    record, params = job.record(), {"backbone": tissue.backbone.name, "classes": job.classes}
    tags = {"data_version": version, "code_version": code_version(), "weights": weights}
    run_id = store.create_run(
        f"{tissue.backbone.name} {weights[:6]}",
        tags=tags | kubeflow_tags(workspace),
        params=params | dict(flattened(tissue.training.model_dump(), "training.")),
        datasets={"patches": "internal"},
        started=record.started,
    )
    store.log_metrics(run_id, record.history)
    store.log_metrics(run_id, [{f"test/{name}": value for name, value in test.items()}])
    store.log_files(run_id, [listed, workspace.params])
    model = store.log_model(run_id, job.model, save_tissue_model)
    store.end_run(run_id, "FINISHED", record.ended)
    return run_id, store.registry.register(model, run_id, tags)
