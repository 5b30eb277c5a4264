"""The `embed` stage: brings the feature store up to date, and writes its index."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pandas as pd

from slidegate.backends.ray.cluster import Cluster, WorkerError, ray_cluster
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.errors import InputError, SlidegateError
from slidegate.features.store import MISSING, OK, Entry
from slidegate.runtime import progress
from slidegate.steps.data.sources import checksums_of
from slidegate.steps.embed.contact_sheets import draw_contact_sheets
from slidegate.steps.embed.feature_sets import FeatureSet, feature_sets
from slidegate.steps.embed.importing import import_slides
from slidegate.steps.embed.slide_jobs import SlideJob, embed_chunk, slide_jobs
from slidegate.study.cohort import is_s3
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

_ACTIVITY = "Embedding slides"
# A chunk is long enough to keep decoding ahead of the encoder, and short enough to show progress.
_CHUNK_SLIDES = 24
_CHUNK_BYTES = 2 * 10**9
_CPUS_PER_GPU_WORKER = 4
_MOST_WORKERS_PER_GPU = 4
_MOST_CPU_WORKERS_PER_NODE = 16


def write_features(workspace: Workspace) -> None:
    study = workspace.resolved_study()
    sets = list(dict.fromkeys(feature_sets(study, workspace).values()))
    index, made = index_features(sets, study, workspace, list(study.cohorts))
    if sets[0].extraction:
        own = index[index["features"] == sets[0].key]
        draw_contact_sheets(own, sets[0].store, workspace.reports / "slides", changed=made > 0)
    save_csv(index, workspace.feature_index)
    _require_enough(index, study)


def index_features(
    sets: list[FeatureSet], study: Study, workspace: Workspace, cohorts: list[str]
) -> tuple[pd.DataFrame, int]:
    """Make the bags that these cohorts lack. Returns a row per set and label row, and how many."""
    labels = load_csv(workspace.labels).loc[lambda table: table["cohort"].isin(cohorts)]
    jobs = [job for job in slide_jobs(study, workspace) if job.cohort in cohorts]
    passes: dict[object, list[FeatureSet]] = {}
    for own in sets:
        decoding = own.extraction.decoding if own.extraction else own.key
        passes.setdefault((decoding, own.views), []).append(own)

    entries: dict[FeatureSet, dict[str, Entry]] = {}
    made, internal = 0, set(study.named("internal"))
    with ExitStack() as stack:
        cluster = cache(
            lambda: stack.enter_context(ray_cluster(study.compute.address, study.compute.gpus))
        )
        for together in passes.values():
            views = together[0].views
            asked = [replace(job, views=views) if job.cohort in internal else job for job in jobs]
            wanted = [(job.slide_id, job.input_key, job.views) for job in asked]
            entries |= {own: own.store.lookup_all(wanted) for own in together}
            made += _bring_up_to_date(
                {own: entries[own] for own in together}, asked, workspace, cluster
            )

    absent = Entry(slide_id="", status=MISSING, reason="No file matches this row.")
    tables = []
    for own in sets:
        own.store.note(entries[own].values())
        rows = [vars(entries[own].get(slide_id, absent)) for slide_id in labels["slide_id"]]
        table = pd.DataFrame(rows, labels.index).drop(columns=["views", "provenance"])
        table = table.assign(slide_id=labels["slide_id"])
        tables.append(labels[["cohort"]].assign(features=own.key).join(table))
    index = pd.concat(tables)
    good, failed = (index["status"] == OK).sum(), (~index["status"].isin([OK, MISSING])).sum()
    progress.finish(_ACTIVITY, f"{made:,} new bags, {good:,} in all, {failed:,} failed")
    return index, made


def _require_enough(index: pd.DataFrame, study: Study) -> None:
    for (cohort, _), own in index.groupby(["cohort", "features"]):
        # A first try may have files of one cohort only. Training asks for the others.
        is_awaited = (own["status"] == MISSING).all() and (index["status"] != MISSING).any()
        if not is_awaited and not (own["status"] == OK).any():
            first = own.sort_values("status", key=lambda status: status == MISSING).iloc[0]
            raise InputError(
                f"No slide of '{cohort}' gave features. {first['slide_id']}: {first['reason']}"
            )
        # A mount that went away would otherwise give a model of the slides before it.
        lost, most = own[own["status"] == "unreadable"], study.evaluation.max_failed_share
        if (
            cohort in study.named("internal")
            and len(lost) > most * (own["status"] != MISSING).sum()
        ):
            raise SlidegateError(
                f"{len(lost):,} slides of '{cohort}' cannot be read: over {most:.0%}. "
                f"{lost['slide_id'].iloc[0]}: {lost['reason'].iloc[0]} Mend or `exclude` them."
            )


def _bring_up_to_date(
    entries: dict[FeatureSet, dict[str, Entry]],
    jobs: list[SlideJob],
    workspace: Workspace,
    cluster: Callable[[], Cluster],
) -> int:
    """Fill in the entries of sets that share their decoding. Returns how many bags are new."""
    by_need: dict[tuple[FeatureSet, ...], list[SlideJob]] = {}
    for job in jobs:
        if lacking := tuple(own for own in entries if job.slide_id not in entries[own]):
            by_need.setdefault(lacking, []).append(job)
    first, made = next(iter(entries)), 0
    if first.extraction is None:
        by_need.setdefault((first,), [])  # Those imported before must still be alike.
    for sets, due in by_need.items():
        _require_unchanged(due, workspace)
        new: Iterator[list[Entry]]
        if first.extraction is None:
            present = [
                (job, entries[first][job.slide_id])
                for job in jobs
                if job.slide_id in entries[first]
            ]
            new = ([entry] for entry in import_slides(first, due, present))
        else:
            new = _embed(sets, due, cluster)
        for done, slide_entries in enumerate(new, start=1):
            for own, entry in zip(sets, slide_entries, strict=True):
                entries[own][entry.slide_id] = entry
                made += entry.status == OK
            progress.report(_ACTIVITY, done - 0.5, len(due), f"{done:,} of {len(due):,}")
    return made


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
    sets: tuple[FeatureSet, ...], jobs: list[SlideJob], start: Callable[[], Cluster]
) -> Iterator[list[Entry]]:
    for own in sets:
        assert own.extraction is not None
        own.store.describe(own.extraction)
    progress.report(_ACTIVITY, 0, len(jobs), "starting Ray")
    cluster = start()
    workers, gpus = embedding_workers(cluster.cpus, cluster.gpus, cluster.smallest_node)
    workers = min(workers, len(jobs))
    run = partial(
        cluster.spread, partial(embed_chunk, sets), cpus=cluster.cpus // workers, gpus=gpus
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
            yield [Entry(slide_id=job.slide_id, status="unreadable", reason=str(result))] * len(
                sets
            )
        else:
            yield from _entries(result)


def embedding_workers(cpus: int, gpus: int, node_cpus: int) -> tuple[int, float]:
    """Return how many processes to embed with, and each one's share of a GPU."""
    if gpus:  # Several processes feed each GPU, since one cannot decode fast enough.
        per_gpu = min(max(cpus // gpus // _CPUS_PER_GPU_WORKER, 1), _MOST_WORKERS_PER_GPU)
        return per_gpu * gpus, 1 / per_gpu
    # Single-threaded processes are the fastest, but each holds a copy of the encoder.
    return min(cpus, _MOST_CPU_WORKERS_PER_NODE * cpus // node_cpus), 0


def _entries(result: list[list[Entry]] | SlidegateError) -> list[list[Entry]]:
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
