"""One slide's way into the feature store, as a Ray worker takes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidegate.backends.s3 import SlideCache
from slidegate.cohorts.manifest import combined_checksum
from slidegate.cohorts.tables import load_csv
from slidegate.features.bags import write_bag
from slidegate.features.imports import Provenance
from slidegate.features.store import Entry, entry_of
from slidegate.runtime.files import atomic, file_digest
from slidegate.slides.formats import slide_files
from slidegate.slides.outline_choice import OutlineFile
from slidegate.steps import keys
from slidegate.steps.context import Context
from slidegate.steps.data.outlines import outline_files
from slidegate.steps.data.sources import PinnedFile, slide_cache, streamed
from slidegate.steps.embed.feature_sets import FeatureSet, declared_by
from slidegate.study.cohort import is_s3
from slidegate.study.schema import Study
from slidegate.study.workspace import Workspace

if TYPE_CHECKING:
    from slidegate.features.embedding import Embedded
    from slidegate.features.extractor import Extractor


@dataclass(frozen=True)
class SlideJob:
    cohort: str
    slide_id: str
    location: str
    path: str
    files: tuple[PinnedFile, ...]
    mpp: float | None
    context: Path | None
    """An imported slide's features at the lower magnification."""
    declared: Provenance
    """What its cohort says of imported features."""
    outline: OutlineFile | None
    cache: SlideCache
    views: int = 1

    @cached_property
    def checksum(self) -> str:
        return combined_checksum({file.checksum for file in self.files})

    @cached_property
    def input_key(self) -> str:
        context = [file.checksum for file in self.files if file.is_context]
        return keys.slide(
            self.checksum, self.mpp, [*context, *([self.outline.key] if self.outline else [])]
        )

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def slide_jobs(context: Context) -> list[SlideJob]:
    """A job for each slide of the manifest."""
    study, workspace = context.study, context.workspace
    files = [workspace.manifest, workspace.attributes, workspace.outline_list]
    return context.derived("slide jobs", files, lambda: _slide_jobs(study, workspace))


def views_of(job: SlideJob, features: FeatureSet, study: Study) -> int:
    """Only slides that can be trained on get flipped and rotated views."""
    return features.views if study.cohorts[job.cohort].role == "internal" else 1


def entries_of(features: FeatureSet, jobs: list[SlideJob], study: Study) -> dict[str, Entry]:
    """What the store holds of these very slides, by slide id."""
    wanted = ((job.slide_id, job.input_key, views_of(job, features, study)) for job in jobs)
    return features.store.lookup_all(wanted)


def _slide_jobs(study: Study, workspace: Workspace) -> list[SlideJob]:
    mpp = load_csv(workspace.attributes).set_index("slide_id")["mpp"].to_dict()
    cache = slide_cache(workspace.state, study.compute)
    files: dict[tuple[str, str, str], list[PinnedFile]] = {}
    for cohort, slide_id, path, file, size, *pin in load_csv(workspace.manifest).itertuples(
        index=False
    ):
        files.setdefault((cohort, slide_id, path), []).append(PinnedFile(file, int(size), *pin))
    jobs, outlines = [], outline_files(workspace)
    declared = {name: declared_by(cohort) for name, cohort in study.cohorts.items()}
    for (name, slide_id, path), pinned in files.items():
        location, imported = study.cohorts[name].location, study.cohorts[name].features
        jobs.append(
            SlideJob(
                cohort=name,
                slide_id=slide_id,
                location=location if is_s3(location) else str(workspace.locate(location)),
                path=path,
                files=tuple(pinned),
                mpp=float(mpp[slide_id]) if mpp[slide_id] else None,
                context=workspace.locate(imported.context) / path
                if imported and imported.context
                else None,
                declared=declared[name],
                outline=outlines.get(slide_id),
                cache=cache,
            )
        )
    return jobs


def embed_chunk(sets: tuple[FeatureSet, ...], jobs: list[SlideJob]) -> list[list[Entry]]:
    """Return each slide's entry in each set. The sets share their decoding."""
    from slidegate.features.embedding import SlideInput
    from slidegate.features.extractor import embed_together

    # After a crash, part of the chunk may be there already.
    found = [[s.store.lookup(j.slide_id, j.input_key, j.views) for s in sets] for j in jobs]
    due = [job for job, entries in zip(jobs, found, strict=True) if not all(entries)]
    done = [list(filter(None, entries)) for entries in found if all(entries)]

    checksums = {job.slide_id: job.checksum for job in due}
    inputs = [
        SlideInput(partial(_located, job, checksums), job.mpp, job.views, job.outline)
        for job in due
    ]
    for job, outcomes in zip(due, embed_together(extractors_of(sets), inputs), strict=True):
        identity = {"slide_checksum": checksums[job.slide_id], "input_key": job.input_key}
        done.append(
            [_stored(*pair, job.slide_id, identity) for pair in zip(sets, outcomes, strict=True)]
        )
    return done


def _stored(
    features: FeatureSet, outcome: "Embedded", slide_id: str, identity: dict[str, Any]
) -> Entry:
    from slidegate.slides.tissue_map import tissue_map

    store, arrays = features.store, outcome.arrays
    tissue = features.extraction and features.extraction.tissue
    store.picture(slide_id).unlink(missing_ok=True)
    picture = None
    if tissue and outcome.plan and arrays:
        found = arrays["tissue_coords"], arrays["tissue_classes"]
        picture = tissue_map(outcome.plan, *found, tissue.classifier.classes, tissue.tumour)
    if picture := picture or outcome.qc_picture():
        with atomic(store.picture(slide_id)) as temporary:
            picture.save(temporary)
    if problem := outcome.problem:
        known = identity | (vars(outcome.survey.loss) if outcome.survey else {})
        entry = Entry(slide_id=slide_id, status=problem.status, reason=problem.message, **known)
        store.remember_failure(entry)
        return entry
    write_bag(store.bag(slide_id), arrays, outcome.attributes | identity)
    return entry_of(slide_id, outcome.attributes | identity)


@contextmanager
def _located(job: SlideJob, checksums: dict[str, str]) -> Iterator[Path]:
    if not is_s3(job.location):
        yield Path(job.location) / job.path
        return
    with streamed(job.cache, job.location, job.path, job.files) as path:
        # An ETag depends on how the object was uploaded. The leak check needs the bytes' own sum.
        checksums[job.slide_id] = combined_checksum(
            {file_digest(f, "md5") for f in slide_files(path)}
        )
        yield path


@lru_cache(maxsize=1)
def extractors_of(sets: tuple[FeatureSet, ...]) -> list["Extractor"]:
    """Kept, so that a worker loads its networks once."""
    from slidegate.features.extractor import Extractor

    return [Extractor(s.extraction, s.weights) for s in sets if s.extraction and s.weights]
