"""The `embed` step: brings the feature store up to date, and writes its index."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from slidegate.backends.ray.cluster import RayCluster, WorkerDiedError
from slidegate.cohorts.tables import save_csv
from slidegate.errors import InputError, SlidegateError, listing
from slidegate.features.store import MISSING, OK, Entry
from slidegate.steps.context import Context
from slidegate.steps.embed.contact_sheets import draw_contact_sheets
from slidegate.steps.embed.feature_sets import FeatureSet, distinct_sets
from slidegate.steps.embed.importing import import_slides
from slidegate.steps.embed.index import index_of
from slidegate.steps.embed.slide_jobs import SlideJob, embed_chunk, entries_of, slide_jobs, views_of
from slidegate.steps.embed.trying_models import try_own_models
from slidegate.study.cohort import is_s3
from slidegate.study.schema import Study

_ACTIVITY = "Embedding slides"
# A chunk is long enough to keep decoding ahead of the encoder, and short enough to show progress.
_CHUNK_SLIDES = 24
_CHUNK_BYTES = 2 * 10**9
_CPUS_PER_GPU_WORKER = 4
_MOST_WORKERS_PER_GPU = 4
_MOST_CPU_WORKERS_PER_NODE = 16


def embed(context: Context) -> str:
    """Make the bags that the study lacks, and write their index and their contact sheets."""
    workspace, sets = context.workspace, distinct_sets(context)
    try_own_models(context)
    index, made = index_features(sets, list(context.study.cohorts), context, _ACTIVITY)
    if sets[0].extraction:
        shown = index[index["features"] == sets[0].key]
        draw_contact_sheets(shown, sets[0].store, workspace.reports / "slides")
    save_csv(index, workspace.feature_index)
    _require_enough(index, context.study)
    good, failed = (index["status"] == OK).sum(), (~index["status"].isin([OK, MISSING])).sum()
    return f"{made:,} new bags, {good:,} in all, {failed:,} failed"


def index_features(
    sets: list[FeatureSet], cohorts: list[str], context: Context, activity: str
) -> tuple[pd.DataFrame, int]:
    """Make the bags that these cohorts lack. Returns their index, and how many bags are new."""
    study = context.study
    jobs = [job for job in slide_jobs(context) if job.cohort in cohorts]
    entries = {features: entries_of(features, jobs, study) for features in sets}
    passes: dict[object, list[FeatureSet]] = {}
    for features in sets:
        decoding = features.extraction.decoding if features.extraction else features.key
        passes.setdefault((decoding, features.views), []).append(features)
        if features.extraction:
            features.store.describe(features.extraction)
    made = 0
    for together in passes.values():
        asked = [replace(job, views=views_of(job, together[0], study)) for job in jobs]
        made += _make_lacking({s: entries[s] for s in together}, asked, context, activity)
    for features in sets:
        features.store.note(entries[features].values())
    return index_of(entries, cohorts, context.workspace), made


def _require_enough(index: pd.DataFrame, study: Study) -> None:
    for (cohort, _), slides in index.groupby(["cohort", "features"]):
        # A first try may have files of one cohort only. Training asks for the others.
        is_awaited = (slides["status"] == MISSING).all() and (index["status"] != MISSING).any()
        if not is_awaited and not (slides["status"] == OK).any():
            first = slides.sort_values("status", key=lambda status: status == MISSING).iloc[0]
            raise InputError(
                f"No slide of '{cohort}' gave features. {first['slide_id']}: {first['reason']}"
            )
        # A mount that went away would otherwise give a model of the slides before it.
        lost, most = slides[slides["status"] == "unreadable"], study.evaluation.max_failed_share
        if (
            cohort in study.named("internal")
            and len(lost) > most * (slides["status"] != MISSING).sum()
        ):
            raise SlidegateError(
                f"{len(lost):,} slides of '{cohort}' cannot be read: over {most:.0%}. "
                f"{lost['slide_id'].iloc[0]}: {lost['reason'].iloc[0]} Mend or `exclude` them."
            )


def _make_lacking(
    entries: dict[FeatureSet, dict[str, Entry]],
    jobs: list[SlideJob],
    context: Context,
    activity: str,
) -> int:
    """Fill in the entries of sets that share their decoding. Returns how many bags are new."""
    by_need: dict[tuple[FeatureSet, ...], list[SlideJob]] = {}
    for job in jobs:
        if lacking := tuple(s for s in entries if job.slide_id not in entries[s]):
            by_need.setdefault(lacking, []).append(job)
    first, made = next(iter(entries)), 0
    if first.extraction is None:
        by_need.setdefault((first,), [])  # Those imported before must still be alike.
    for sets, due in by_need.items():
        _require_unchanged(due, context)
        new: Iterator[list[Entry]]
        if first.extraction is None:
            present = [
                (job, entries[first][job.slide_id])
                for job in jobs
                if job.slide_id in entries[first]
            ]
            new = ([entry] for entry in import_slides(first, due, present))
        else:
            context.progress.report(activity, 0, len(due), f"0 of {len(due):,}")
            new = _embed(sets, due, context.ray.cluster())
        for done, slide_entries in enumerate(new, start=1):
            for features, entry in zip(sets, slide_entries, strict=True):
                entries[features][entry.slide_id] = entry
                made += entry.status == OK
            context.progress.report(activity, done - 0.5, len(due), f"{done:,} of {len(due):,}")
    return made


def _require_unchanged(jobs: list[SlideJob], context: Context) -> None:
    """A restored manifest may pin bytes that a local file no longer has."""
    pins = {
        Path(job.location) / file.file: file.checksum
        for job in jobs
        for file in job.files
        if not is_s3(job.location) and not file.is_context
    }
    for path, checksum in context.checksums.of(pins).items():
        if checksum != pins[path]:
            raise InputError(f"{path} is no longer the file that this data version pins.")


def _embed(
    sets: tuple[FeatureSet, ...], jobs: list[SlideJob], cluster: RayCluster
) -> Iterator[list[Entry]]:
    workers = min(embedding_workers(cluster.cpus, cluster.gpus, cluster.smallest_node), len(jobs))
    run = partial(cluster.spread, partial(embed_chunk, sets), at_once=workers, retries=0)
    crashed = []
    for chunk, result in run(list(_chunks(jobs, workers))):
        if isinstance(result, WorkerDiedError):
            crashed += chunk
        else:
            yield from _entries(chunk, result)
    # A decoder can take its process down. One slide at a time shows whose fault that was.
    for (job,), result in run([[job] for job in crashed]):
        if isinstance(result, WorkerDiedError):
            entry = Entry(
                slide_id=job.slide_id,
                status="unreadable",
                reason=str(result),
                input_key=job.input_key,
            )
            yield [entry] * len(sets)
        else:
            yield from _entries([job], result)


def embedding_workers(cpus: int, gpus: int, node_cpus: int) -> int:
    """Return how many processes to embed with."""
    if gpus:  # Several processes feed each GPU, since one cannot decode fast enough.
        return gpus * min(max(cpus // gpus // _CPUS_PER_GPU_WORKER, 1), _MOST_WORKERS_PER_GPU)
    # Single-threaded processes are the fastest, but each holds a copy of the encoder.
    threads = -(-node_cpus // _MOST_CPU_WORKERS_PER_NODE)
    return cpus // threads


def _entries(
    chunk: list[SlideJob], result: list[list[Entry]] | SlidegateError
) -> list[list[Entry]]:
    if isinstance(result, InputError):
        raise result
    if isinstance(result, SlidegateError):
        raise SlidegateError(f"{result} It was embedding {listing(j.slide_id for j in chunk)}.")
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
