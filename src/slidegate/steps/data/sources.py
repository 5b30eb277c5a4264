"""Where a cohort's files are: a local folder or an S3 prefix, behind one interface."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from slidegate.backends import s3
from slidegate.backends.mlflow.location import ARTIFACTS
from slidegate.cohorts.audit_files import UNREAD
from slidegate.cohorts.manifest import Checksums
from slidegate.cohorts.matching import is_supported
from slidegate.errors import InputError
from slidegate.runtime.files import key_of
from slidegate.slides.formats import (
    DICOM_SUFFIXES,
    companion_folder,
    find_feature_files,
    find_slides,
    format_suffix,
    is_failed_download,
    is_slide,
    is_unsupported_folder,
    may_be_dicom,
    slide_files,
    slide_suffix,
    splits_dicom_folder,
    without_twins,
)
from slidegate.steps.context import Context
from slidegate.study.cohort import Cohort, is_s3
from slidegate.study.schema import Compute
from slidegate.study.workspace import Workspace

# Marks the file of an imported slide's lower magnification, which is in another folder.
_CONTEXT = "context:"
# A bucket's listing shows no bytes, so DICOM without a suffix is known by a name that ends in a
# number or a uuid.
_NUMBERED = re.compile(r"(\d|[0-9a-f]{12})$", re.IGNORECASE)


@dataclass(frozen=True)
class PinnedFile:
    file: str
    """Relative to the cohort's location."""
    size: int
    checksum: str
    version_id: str = ""

    @property
    def is_context(self) -> bool:
        return self.file.startswith(_CONTEXT)


class Folder:
    def __init__(
        self, name: str, cohort: Cohort, workspace: Workspace, checksums: Checksums
    ) -> None:
        self._name, self._checksums = name, checksums
        self.root, self._cohort = workspace.locate(cohort.location), cohort
        real = workspace.real
        self._results = [*real.outputs(), real.features, real.state, real.folder / ARTIFACTS]
        context = cohort.features and cohort.features.context
        self._context = workspace.locate(context) if context else None
        for folder in filter(None, [self.root, self._context]):
            if not folder.is_dir() and not cohort.fetch:
                raise InputError(
                    f"Cohort '{name}': there is no folder {folder}. Correct the path or, if its "
                    "slides are yet to come, make the empty folder."
                )

    def slides(self) -> list[str]:
        found = find_inputs(self.root, features=bool(self._cohort.features))
        # A study may name its own folder, which holds our pictures and bags too.
        passed_over = [
            path
            for path in [*self._results, self._context]
            if path and path.is_relative_to(self.root)
        ]
        return [
            path.relative_to(self.root).as_posix()
            for path in found
            if not any(path.is_relative_to(folder) for folder in passed_over)
        ]

    def pin(self, slides: Sequence[str]) -> dict[str, list[PinnedFile]]:
        files = {slide: self._files(slide) for slide in slides}
        names = {path: name for parts in files.values() for name, path in parts.items()}
        sums = {
            path: _unread_checksum(self._name, name, path.lstat().st_size)
            for path, name in names.items()
            if not is_supported(name) or is_failed_download(path)
        }
        sums |= self._checksums.of(path for path in names if path not in sums)
        return {
            slide: [
                PinnedFile(name, path.stat().st_size, sums[path]) for name, path in parts.items()
            ]
            for slide, parts in files.items()
        }

    def context_file(self, slide: str) -> Path | None:
        return self._context and self._context / slide

    def _files(self, slide: str) -> dict[str, Path]:
        files = {
            path.relative_to(self.root).as_posix(): path for path in slide_files(self.root / slide)
        }
        context = self.context_file(slide) if is_supported(slide) else None
        return files | ({_CONTEXT + slide: context} if context else {})


class Bucket:
    def __init__(self, name: str, cohort: Cohort) -> None:
        base = cohort.location.rstrip("/") + "/"
        if not (objects := s3.list_objects(base)):
            raise InputError(f"Cohort '{name}': there is nothing under {base}.")
        self._slides = _pinned_slides(objects, base)

    def slides(self) -> list[str]:
        return list(self._slides)

    def pin(self, slides: Sequence[str]) -> dict[str, list[PinnedFile]]:
        return {slide: self._slides[slide] for slide in slides}


def open_source(name: str, context: Context) -> Folder | Bucket:
    """Return the place where the named cohort's files are."""
    if is_s3((cohort := context.study.cohorts[name]).location):
        return Bucket(name, cohort)
    return Folder(name, cohort, context.workspace, context.checksums)


def find_inputs(folder: Path, *, features: bool) -> list[Path]:
    return find_feature_files(folder) if features else find_slides(folder)


def slides_at(url: str) -> tuple[str, dict[str, list[PinnedFile]]]:
    """List the slides under an S3 prefix, or the one so named. Returns their base URL too."""
    url, suffix = url.rstrip("/"), slide_suffix(PurePosixPath(url))
    objects = s3.list_objects(url)
    if suffix == ".mrxs":
        objects += s3.list_objects(url[: -len(suffix)] + "/")
    if suffix in DICOM_SUFFIXES:
        raise InputError(f"{url} may be one level of several. Give the folder of its series.")
    # The level above, since the URL may be a slide's own: a file, or a DICOM folder.
    base = url.rpartition("/")[0] if url.count("/") > 2 else url
    return base, _pinned_slides(objects, base + "/")


def slide_cache(parent: Path, compute: Compute) -> s3.SlideCache:
    return s3.SlideCache(parent / "s3-cache", int(compute.cache_gb * 10**9))


@contextmanager
def streamed(
    cache: s3.SlideCache, base: str, slide: str, files: Sequence[PinnedFile]
) -> Iterator[Path]:
    """Yield a local copy of the very versions that the manifest pins."""
    if not is_supported(slide):  # Its name is enough to refuse it, so nothing is downloaded.
        with tempfile.TemporaryDirectory() as scratch:
            (stand_in := Path(scratch, PurePosixPath(slide).name)).write_text(files[0].checksum)
            yield stand_in
        return
    base = base.rstrip("/")
    objects = [s3.S3Object(f"{base}/{f.file}", f.size, f.checksum, f.version_id) for f in files]
    with cache.open(objects, base) as folder:
        yield folder / slide


def _pinned_slides(objects: Sequence[s3.S3Object], base: str) -> dict[str, list[PinnedFile]]:
    keys = [item.url.removeprefix(base) for item in objects]
    pinned = {
        key: PinnedFile(key, item.size, item.etag, item.version_id)
        for key, item in zip(keys, objects, strict=True)
    }
    slides = _group_into_slides(keys)
    for slide in filterfalse(is_supported, slides):
        size = sum(pinned[key].size for key in slides[slide])
        pinned[slide] = PinnedFile(slide, size, _unread_checksum(base, slide, size))
        slides[slide] = [slide]
    return {slide: [pinned[key] for key in slides[slide]] for slide in sorted(slides)}


def _unread_checksum(place: str, name: str, size: int) -> str:
    """Differs from file to file, so that two such files are not taken for copies."""
    return UNREAD + key_of(place, name, size)


def _group_into_slides(keys: list[str]) -> dict[str, list[str]]:
    """A DICOM or Zarr folder is one slide, and so is a MRXS or VSI file with its data folder."""
    paths = {name: PurePosixPath(name) for name in keys}
    visible = {n: key for n, key in paths.items() if not any(p.startswith(".") for p in key.parts)}
    files = without_twins(visible.values())
    owners = {folder: key for key in visible.values() if (folder := companion_folder(key))}
    owners |= {folder: key for key in files if (folder := companion_folder(key))}
    mixed = {key.parent for key in files if splits_dicom_folder(key)}
    twins = set(visible.values()) - set(files)

    def slide_of(key: PurePosixPath) -> PurePosixPath | None:
        for folder in reversed(key.parents):
            if folder in owners or is_unsupported_folder(folder):
                return owners.get(folder, folder)
        is_dicom = format_suffix(key) in DICOM_SUFFIXES
        if (
            is_dicom or (may_be_dicom(key) and _NUMBERED.search(key.name))
        ) and key.parent not in mixed:
            return key.parent
        return key if is_slide(key) else None

    slides: dict[PurePosixPath, list[str]] = {}
    for name, key in visible.items():
        if key not in twins and (slide := slide_of(key)):
            slides.setdefault(slide, []).append(name)
    return {str(slide): slides[slide] for slide in without_twins(slides) if slide not in twins}
