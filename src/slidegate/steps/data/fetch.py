"""Downloads what a study names and lacks: slides, patches and weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slidegate.cohorts.assembly import select_slides
from slidegate.cohorts.matching import is_supported
from slidegate.cohorts.tables import load_csv
from slidegate.downloads.archives import download_archive
from slidegate.downloads.plan import DownloadPlan
from slidegate.downloads.planning import plan_downloads
from slidegate.downloads.transfer import download
from slidegate.errors import InputError, suggest
from slidegate.runtime.progress import Progress
from slidegate.steps.context import Context
from slidegate.steps.embed.classifier import pinned
from slidegate.steps.results import CohortDownloads, Downloads, WeightFiles
from slidegate.steps.walk import run_through
from slidegate.study.cohort import Cohort
from slidegate.study.tissue import Patches


def fetch(
    context: Context, *, only: str | None, limit: int | None, dry_run: bool, workers: int
) -> Downloads:
    """`limit` counts the slides that each cohort is to have, so a second call adds none."""
    study, workspace, progress = context.study, context.workspace, context.progress
    cohorts = {name: cohort for name, cohort in study.cohorts.items() if cohort.fetch}
    archives = [source for source in study.tissue.patches if source.url] if study.tissue else []
    if not cohorts and not archives:
        raise InputError("No cohort says where its slides come from. Give one a `fetch` section.")
    if only is not None and only not in cohorts:
        raise InputError(
            f"There is no cohort '{only}' with a `fetch` section. {suggest(only, cohorts)}"
        )
    # `--cohort` and `--limit` ask for a few slides, not for gigabytes of patches.
    whole = not cohorts or (only is None and limit is None)
    patches = {source.path: _patches(source, context, dry_run) for source in archives if whole}
    if not cohorts:
        return Downloads(dry_run=dry_run, cohorts={}, patches=patches)
    run_through("version", context)
    slides = select_slides(study, workspace, load_csv(workspace.listing))

    results = {}
    for name in [only] if only else cohorts:
        cohort, rows = cohorts[name], slides[slides["cohort"] == name]
        assert cohort.fetch is not None
        if not rows["needs_name"].all():
            raise InputError(f"Cohort '{name}' lists patients. `fetch` needs slide ids.")
        is_present = rows["candidates"].map(lambda paths: any(map(is_supported, paths)))
        due = rows[~is_present & (rows["slide_id"] != "")].sort_values("slide_id")
        due = due if limit is None else due.head(max(limit - is_present.sum(), 0))
        slide_ids, patients = (
            due[c].str.removeprefix(cohort.id_prefix) for c in ("slide_id", "patient_id")
        )
        progress.report(f"Looking up {name}")
        plan = plan_downloads(
            cohort.fetch, dict(zip(slide_ids, patients, strict=True)), workspace.folder
        )
        plan = _at_the_stated_scale(plan, cohort)
        progress.clear(f"Looking up {name}")
        results[name] = CohortDownloads(
            present=is_present.sum(),
            planned=len(plan.slides),
            planned_bytes=sum(slide.size or 0 for slide in plan.slides),
            unknown_sizes=sum(slide.size is None for slide in plan.slides),
            unavailable=plan.unavailable,
        )
        if not dry_run:
            results[name] = _download(name, plan, results[name], context, workers)
    return Downloads(dry_run=dry_run, cohorts=results, patches=patches)


def fetch_weights(context: Context) -> WeightFiles:
    """Put every network that the study starts from into the Hugging Face cache."""
    study = context.study
    study.require_code(context.workspace.folder)
    encoders = [variant.encoder for variant in study.variants().values()]
    if any(cohort.features for cohort in study.cohorts.values()):
        encoders = []
    if study.tissue and study.tissue.patches:
        encoders.append(study.tissue.backbone)
    wanted = {(encoder.name, encoder.weights): encoder for encoder in encoders}
    files = {
        encoder.name: pinned(encoder, context)[1]
        for encoder in context.progress.track("Fetching weights", list(wanted.values()))
    }
    return WeightFiles(files=files)


def _patches(source: Patches, context: Context, dry_run: bool) -> str:
    target = context.workspace.locate(source.path)
    if target.is_dir() and any(target.iterdir()):
        return "present"
    if dry_run:
        return f"to fetch from {source.url}"
    assert source.url is not None
    assert source.md5 is not None
    with _counting(f"Downloading {source.path}", None, context.progress) as on_bytes:
        download_archive(source.url, source.md5, target, on_bytes)
    return "downloaded"


@contextmanager
def _counting(
    activity: str, total: int | None, progress: Progress
) -> Iterator[Callable[[int], None]]:
    received = 0

    def on_bytes(size: int) -> None:
        nonlocal received
        received += size
        if received // 10**7 != (received - size) // 10**7:
            progress.report(activity, received, total, f"{received / 1e9:,.2f} GB")

    yield on_bytes
    progress.finish(activity, f"{received / 1e9:,.2f} GB")


def _at_the_stated_scale(plan: DownloadPlan, cohort: Cohort) -> DownloadPlan:
    """A plain picture would be read at the cohort's `mpp`, whatever its true pixel size."""
    odd = {
        slide.slide_id: f"its pixel size is {slide.mpp:g}, not the cohort's `mpp` of {cohort.mpp:g}"
        for slide in plan.slides
        if slide.mpp and cohort.mpp and not math.isclose(slide.mpp, cohort.mpp, rel_tol=0.03)
    }
    return DownloadPlan([s for s in plan.slides if s.slide_id not in odd], plan.unavailable | odd)


def _download(
    name: str,
    plan: DownloadPlan,
    planned: CohortDownloads,
    context: Context,
    workers: int,
) -> CohortDownloads:
    total = None if planned.unknown_sizes else planned.planned_bytes + 1
    folder = context.workspace.locate(context.study.cohorts[name].location)
    with _counting(f"Downloading {name}", total, context.progress) as on_bytes:
        outcomes = download(plan, folder, workers=workers, on_bytes=on_bytes)
    context.checksums.remember({p: md5 for o in outcomes for p, md5 in o.md5_by_file.items()})
    failed = {
        outcome.slide_id: outcome.reason for outcome in outcomes if outcome.status == "failed"
    }
    return planned.model_copy(update={"downloaded": len(outcomes) - len(failed), "failed": failed})
