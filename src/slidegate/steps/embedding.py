"""The `embed` stage: brings the feature store up to date, and writes its index."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from slidegate import progress
from slidegate.backends.ray import Cluster, WorkerError, ray_cluster
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import InputError, SlidegateError
from slidegate.features.store import MISSING, OK, Entry, FeatureStore
from slidegate.steps.feature_sets import FeatureSet, feature_sets
from slidegate.steps.importing import import_slides
from slidegate.steps.slide_jobs import SlideJob, embed_chunk, slide_jobs
from slidegate.steps.sources import checksums_of
from slidegate.study.cohort import is_s3
from slidegate.study.workspace import Workspace

_ACTIVITY = "Embedding slides"
# A chunk is long enough to keep decoding ahead of the encoder, and short enough to show progress.
_CHUNK_SLIDES = 24
_CHUNK_BYTES = 2 * 10**9
_CPUS_PER_GPU_WORKER = 4
_MOST_WORKERS_PER_GPU = 4
_MOST_CPU_WORKERS_PER_NODE = 16
_SHEET_SLIDES = 100


def write_features(workspace: Workspace) -> None:
    study, labels = workspace.resolved_study(), load_csv(workspace.labels)
    jobs = slide_jobs(study, workspace)
    tables, made = [], 0
    with ExitStack() as stack:
        cluster = cache(
            lambda: stack.enter_context(ray_cluster(study.compute.address, study.compute.gpus))
        )
        for number, features in enumerate(dict.fromkeys(feature_sets(study, workspace).values())):
            internal = set(study.named("internal"))
            own = [
                replace(job, views=features.views if job.cohort in internal else 1) for job in jobs
            ]
            entries, new = _bring_up_to_date(features, own, workspace, cluster)
            absent = Entry(slide_id="", status=MISSING, reason="No file matches this row.")
            rows = [entries.get(slide_id, absent).model_dump() for slide_id in labels["slide_id"]]
            table = pd.DataFrame(rows).assign(slide_id=labels["slide_id"])
            tables.append(
                pd.concat([labels[["cohort"]].assign(features=features.key), table], axis=1)
            )
            made += new
            if number == 0 and features.extraction:
                _draw_contact_sheets(tables[0], features.store, workspace.reports / "slides", new)
    index = pd.concat(tables)
    save_csv(index, workspace.feature_index)
    failed = (~index["status"].isin([OK, MISSING])).sum()
    progress.finish(
        _ACTIVITY, f"{made:,} new, {(index['status'] == OK).sum():,} in all, {failed:,} failed"
    )
    for (cohort, _), own in index.groupby(["cohort", "features"]):
        if not (own["status"] == OK).any():
            first = own.sort_values("status", key=lambda status: status == MISSING).iloc[0]
            raise InputError(
                f"No slide of '{cohort}' gave features. {first['slide_id']}: {first['reason']}"
            )


def _bring_up_to_date(
    features: FeatureSet, jobs: list[SlideJob], workspace: Workspace, cluster: Callable[[], Cluster]
) -> tuple[dict[str, Entry], int]:
    known = {
        job.slide_id: features.store.lookup(job.slide_id, job.input_key, job.views) for job in jobs
    }
    entries = {slide_id: entry for slide_id, entry in known.items() if entry}
    due = [job for job in jobs if job.slide_id not in entries]
    _require_unchanged(due, workspace)
    if features.extraction is None:
        new = import_slides(features, due, [job for job in jobs if job.slide_id in entries])
    else:
        features.store.describe(features.extraction)
        new = _embed(features, due, cluster) if due else iter([])
    for done, entry in enumerate(new, start=1):
        entries[entry.slide_id] = entry
        progress.report(_ACTIVITY, done - 0.5, len(due), f"{done:,} of {len(due):,}")
    return entries, sum(entries[job.slide_id].status == OK for job in due)


def _require_unchanged(jobs: list[SlideJob], workspace: Workspace) -> None:
    """A restored manifest may pin bytes that a local file no longer has."""
    pins = {
        Path(job.location) / file.file: file.checksum
        for job in jobs
        for file in job.files
        if not is_s3(job.location) and not file.is_context
    }
    for path, checksum in checksums_of(workspace).of(pins).items():
        if checksum != pins[path]:
            raise InputError(f"{path} is no longer the file that this data version pins.")


def _embed(
    features: FeatureSet, jobs: list[SlideJob], start: Callable[[], Cluster]
) -> Iterator[Entry]:
    progress.report(_ACTIVITY, 0, len(jobs), "starting Ray")
    cluster = start()
    workers, gpus = embedding_workers(cluster.cpus, cluster.gpus, cluster.smallest_node)
    workers = min(workers, len(jobs))
    run = partial(
        cluster.spread, partial(embed_chunk, features), cpus=cluster.cpus // workers, gpus=gpus
    )

    crashed = []
    for chunk, result in run(list(_chunks(jobs, workers)), retries=0):
        if isinstance(result, WorkerError):
            crashed += chunk
        else:
            yield from _entries(result)
    # A decoder can take its process down. One slide at a time shows whose fault that was.
    for (job,), result in run([[job] for job in crashed], retries=0):
        if isinstance(result, WorkerError):
            yield Entry(slide_id=job.slide_id, status="unreadable", reason=str(result))
        else:
            yield from _entries(result)


def embedding_workers(cpus: int, gpus: int, node_cpus: int) -> tuple[int, float]:
    """Return how many processes to embed with, and each one's share of a GPU."""
    if gpus:  # Several processes feed each GPU, since one cannot decode fast enough.
        per_gpu = min(max(cpus // gpus // _CPUS_PER_GPU_WORKER, 1), _MOST_WORKERS_PER_GPU)
        return per_gpu * gpus, 1 / per_gpu
    # Single-threaded processes are the fastest, but each holds a copy of the encoder.
    return min(cpus, _MOST_CPU_WORKERS_PER_NODE * cpus // node_cpus), 0


def _entries(result: list[Entry] | SlidegateError) -> list[Entry]:
    if isinstance(result, SlidegateError):
        raise result
    return result


def _chunks(jobs: list[SlideJob], workers: int) -> Iterator[list[SlideJob]]:
    """Largest slides first, in chunks that shrink towards the end, so that workers end together."""
    left = sum(job.size for job in jobs)
    chunk: list[SlideJob] = []
    for job in sorted(jobs, key=lambda job: -job.size):
        chunk.append(job)
        size = sum(job.size for job in chunk)
        if len(chunk) == _CHUNK_SLIDES or size >= min(_CHUNK_BYTES, left / (3 * workers)):
            yield chunk
            chunk, left = [], left - size
    if chunk:
        yield chunk


def _draw_contact_sheets(index: pd.DataFrame, store: FeatureStore, folder: Path, new: int) -> None:
    shown = index[index["status"] != MISSING]
    listed, contents = folder / "slides.csv", shown[["cohort", "features", "slide_id", "status"]]
    if not new and listed.exists() and load_csv(listed).equals(contents.reset_index(drop=True)):
        return
    from slidegate.slides.pictures import contact_sheet

    for old in folder.glob("*.jpg"):
        old.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for cohort, own in shown.groupby("cohort"):
        items = [
            (slide, store.picture(slide))
            if status == OK and store.picture(slide).exists()
            else (f"{slide}: {status}", None)
            for slide, status in zip(own["slide_id"], own["status"], strict=True)
        ]
        for page, first in enumerate(range(0, len(items), _SHEET_SLIDES), start=1):
            contact_sheet(items[first : first + _SHEET_SLIDES]).save(
                folder / f"{cohort}-{page}.jpg"
            )
    save_csv(contents, listed)
