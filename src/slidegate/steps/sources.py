"""Where a cohort's files are: a local folder or an S3 prefix, behind one interface."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from slidegate.backends import s3
from slidegate.cohorts.ids import FEATURES_SUFFIX
from slidegate.cohorts.manifest import Checksums
from slidegate.errors import InputError
from slidegate.slides.formats import PICTURE_SUFFIXES, find_slides, slide_files, slide_suffix
from slidegate.study.cohort import Cohort, is_s3
from slidegate.study.schema import Compute
from slidegate.study.workspace import Workspace

# Marks the file of an imported slide's lower magnification, which is in another folder.
_CONTEXT = "context:"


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
    def __init__(self, name: str, cohort: Cohort, workspace: Workspace) -> None:
        self.root, self._cohort = workspace.locate(cohort.location), cohort
        self._own, self._checksums = workspace.outputs(), checksums_of(workspace)
        self._own += [workspace.features, workspace.state, workspace.folder / "mlartifacts"]
        context = cohort.features and cohort.features.context
        self._context = workspace.locate(context) if context else None
        for folder in filter(None, [self.root, self._context]):
            if not folder.is_dir() and not cohort.fetch:
                raise InputError(f"Cohort '{name}': there is no folder {folder}.")

    def slides(self) -> list[str]:
        found = find_inputs(self.root, features=bool(self._cohort.features))
        # A study may name its own folder, which holds our pictures and bags too.
        own = [
            path for path in [*self._own, self._context] if path and path.is_relative_to(self.root)
        ]
        return [
            path.relative_to(self.root).as_posix()
            for path in found
            if not any(path.is_relative_to(ours) for ours in own)
        ]

    def pin(self, slides: Sequence[str]) -> dict[str, list[PinnedFile]]:
        files = {slide: self._files(slide) for slide in slides}
        sums = self._checksums.of(path for own in files.values() for path in own.values())
        return {
            slide: [PinnedFile(name, path.stat().st_size, sums[path]) for name, path in own.items()]
            for slide, own in files.items()
        }

    def context_file(self, slide: str) -> Path | None:
        return self._context and self._context / slide

    def _files(self, slide: str) -> dict[str, Path]:
        files = {
            path.relative_to(self.root).as_posix(): path for path in slide_files(self.root / slide)
        }
        context = self.context_file(slide)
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


def open_source(name: str, cohort: Cohort, workspace: Workspace) -> Folder | Bucket:
    return Bucket(name, cohort) if is_s3(cohort.location) else Folder(name, cohort, workspace)


def find_inputs(folder: Path, *, features: bool) -> list[Path]:
    return sorted(folder.rglob(f"[!.]*{FEATURES_SUFFIX}")) if features else find_slides(folder)


def slides_at(url: str) -> tuple[str, dict[str, list[PinnedFile]]]:
    """List the slides under an S3 prefix, or the one so named. Returns their base URL too."""
    url, suffix = url.rstrip("/"), slide_suffix(PurePosixPath(url))
    objects = s3.list_objects(url)
    if suffix == ".mrxs":
        objects += s3.list_objects(url[: -len(suffix)] + "/")
    if suffix == ".dcm":
        raise InputError(f"{url} may be one level of several. Give the folder of its series.")
    # The level above, since the URL may be a slide's own: a file, or a DICOM folder.
    base = url.rpartition("/")[0] if url.count("/") > 2 else url
    return base, _pinned_slides(objects, base + "/")


def slide_cache(parent: Path, compute: Compute) -> s3.SlideCache:
    return s3.SlideCache(parent / "s3-cache", int(compute.cache_gb * 10**9))


def checksums_of(workspace: Workspace) -> Checksums:
    return Checksums(workspace.state / "checksums.sqlite")


@contextmanager
def streamed(
    cache: s3.SlideCache, base: str, slide: str, files: Sequence[PinnedFile]
) -> Iterator[Path]:
    """Yield a local copy of the very versions that the manifest pins."""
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
    return {slide: [pinned[key] for key in slides[slide]] for slide in sorted(slides)}


def _group_into_slides(keys: list[str]) -> dict[str, list[str]]:
    """A DICOM folder is one slide, and so is a MRXS file with its data folder."""
    paths = {name: PurePosixPath(name) for name in keys}
    visible = {n: key for n, key in paths.items() if not any(p.startswith(".") for p in key.parts)}
    data_folders = {
        key.with_suffix(""): key for key in visible.values() if slide_suffix(key) == ".mrxs"
    }
    mixed = {
        key.parent
        for key in visible.values()
        if slide_suffix(key) not in {"", ".dcm", *PICTURE_SUFFIXES}
    }
    slides: dict[str, list[str]] = {}
    for name, key in visible.items():
        if key.parent in data_folders:
            slide = data_folders[key.parent]
        elif slide_suffix(key) == ".dcm" and key.parent not in mixed:
            slide = key.parent
        elif slide_suffix(key):
            slide = key
        else:
            continue
        slides.setdefault(str(slide), []).append(name)
    return slides
