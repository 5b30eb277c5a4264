"""Which files are slides, and what they are called."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TypeVar

from slidegate.slides.problems import SlideProblem

READER_VERSION = 7
"""Part of the feature cache key. Raise it when a change moves any tile or alters any pixel."""

PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png"})
DICOM_SUFFIXES = frozenset({".dcm", ".dicom"})
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
SLIDE_SUFFIXES = frozenset(
    {
        *(*PICTURE_SUFFIXES, *DICOM_SUFFIXES, *_TIFF_SUFFIXES),
        *(f".ome{suffix}" for suffix in _TIFF_SUFFIXES),
        *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".czi", ".qptiff", ".avs"),
    }
)
FEATURES_SUFFIX = ".h5"
TORCH_SUFFIX = ".pt"
_OTHER_FORMATS = {
    ".vsi": "Olympus VSI",
    **dict.fromkeys([".isyntax", ".i2syntax"], "Philips iSyntax"),
    **dict.fromkeys([".kfb", ".kfbf"], "KFBIO"),
    ".sdpc": "Sqray SDPC",
    **dict.fromkeys([".mds", ".mdsx"], "Motic"),
    ".tmap": "UNIC TMAP",
    ".tron": "Intemedic TRON",
    **dict.fromkeys([".vms", ".vmu", ".ndpis"], "Hamamatsu multi-file"),
    ".afi": "Aperio fluorescence",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".oir": "Olympus OIR",
    ".zvi": "Zeiss ZVI",
    **dict.fromkeys([".zarr", ".ome.zarr"], "Zarr"),
    **dict.fromkeys([".dzi", ".szi"], "Deep Zoom"),
    **dict.fromkeys([".jp2", ".jpx", ".j2k"], "plain JPEG 2000"),
}
_UNFINISHED = (".partial", ".part", ".crdownload", ".download", ".filepart", ".tmp")
_ARCHIVES = (".zip", ".gz", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tar.gz", ".tgz")
_COMPANION_FOLDERS = {".mrxs": "{}", ".vsi": "_{}_", ".dzi": "{}_files"}

# A web page or a server's error in XML or JSON, and Git LFS's pointer to a file.
_TEXT_STARTS = (b"<", b"{", b"version https://git-lfs")

AnyPath = TypeVar("AnyPath", bound=PurePath)


def _any_of(suffixes: Iterable[str]) -> str:
    return "|".join(map(re.escape, suffixes))


_SUFFIX = re.compile(f"(?:{_any_of(SLIDE_SUFFIXES)})$")
# Only in lower case is .pt a suffix: in an id such as P1.PT it is the primary tumour. rclone and
# Firefox put random letters before their .partial or .part.
_ENDING = re.compile(
    f"(?P<format>{_any_of([*SLIDE_SUFFIXES, *_OTHER_FORMATS, FEATURES_SUFFIX])}|(?-i:\\.pt))"
    f"(?P<archive>{_any_of(_ARCHIVES)})?"
    f"(?P<unfinished>(?:\\.[\\w-]{{4,12}})?(?:{_any_of(_UNFINISHED)}))?$",
    re.IGNORECASE,
)
_ORDINARY_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)


def slide_suffix(path: PurePath) -> str:
    """Return the longest suffix of a readable slide format that the name ends in; else ''."""
    found = _SUFFIX.search(path.name.lower())
    return found[0] if found else ""


def slide_name(path: PurePath) -> str:
    return path.name[: len(path.name) - len(slide_suffix(path))]


def without_ending(name: str) -> str:
    """Strip the suffixes of a slide or feature file, readable or not: s7.svs.partial gives s7."""
    found = _ending(name)
    return name[: found.start()] if found else name


def format_suffix(path: PurePath) -> str:
    """Return the suffix that names the format, in lower case: s7.svs.partial gives .svs."""
    found = _ending(path.name)
    return found["format"].lower() if found else ""


def is_slide(path: PurePath) -> bool:
    """Whether the name is a slide's, readable or not."""
    return format_suffix(path) not in ("", FEATURES_SUFFIX, TORCH_SUFFIX)


def why_unsupported(path: PurePath) -> str:
    """Return the reason and the remedy, worded to follow the name; '' if the name is in order."""
    found = _ending(path.name)
    if not found:
        return ""
    if found["unfinished"]:
        return "is an unfinished download. Finish it, or download the file again."
    if kind := _OTHER_FORMATS.get(found["format"].lower()):
        return (
            f"is in the {kind} format, which cannot be read. Export it as SVS or OME-TIFF, with "
            "the scanner's software or QuPath."
        )
    return "is in an archive. Unpack it." if found["archive"] else ""


def is_unsupported_folder(folder: PurePath) -> bool:
    """Whether a folder is one unreadable slide: a Zarr image, or Safari's unfinished download."""
    return bool(why_unsupported(folder)) and folder.name.lower().endswith((".zarr", ".download"))


def check_supported(path: PurePath) -> None:
    """Raise a `SlideProblem` if the name shows that the file cannot be read."""
    if reason := why_unsupported(path):
        raise SlideProblem("unsupported", f"{path.name} {reason}")


def starts_like_dicom(path: Path) -> bool:
    return _first_bytes(path)[128:] == b"DICM"


def is_failed_download(path: Path) -> bool:
    """Whether a file with a slide's name is empty, or starts with zeros or a server's answer."""
    if not (slide_suffix(path) and path.is_file() and os.access(path, os.R_OK)):
        return False
    start = _first_bytes(path)
    is_text = start.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(_TEXT_STARTS)
    return (is_text or not any(start)) and not starts_like_dicom(path)


def may_be_dicom(path: PurePath) -> bool:
    """Whether a name has no ordinary suffix, as DICOM's IM000001 and 1.2.840... have none."""
    return not (_ORDINARY_SUFFIX.search(path.name) or path.name.upper() == "DICOMDIR")


def is_dicom(path: Path) -> bool:
    if suffix := format_suffix(path):
        return suffix in DICOM_SUFFIXES
    return may_be_dicom(path) and starts_like_dicom(path)


def companion_folder(path: AnyPath) -> AnyPath | None:
    """The folder beside a file that holds its pixels, in the formats that have one."""
    pattern, stem = _COMPANION_FOLDERS.get(format_suffix(path)), without_ending(path.name)
    return path.parent / pattern.format(stem) if pattern and stem else None


def without_twins(paths: Iterable[AnyPath]) -> list[AnyPath]:
    """Leave out each unsupported file that has a readable namesake, or an earlier one, beside it.

    A JPEG or PNG does not count, since it is more often a preview than an export. A .pt file gives
    way to an .h5 file, which also has the tiles' places.
    """

    def key(path: PurePath) -> tuple[PurePath, str]:
        is_features = format_suffix(path) in (FEATURES_SUFFIX, TORCH_SUFFIX)
        in_clam_folder = is_features and path.parent.name in ("h5_files", "pt_files")
        return path.parents[in_clam_folder], without_ending(path.name).casefold()

    paths = sorted(paths)
    if any(path.suffix == TORCH_SUFFIX for path in paths):
        better = {key(path) for path in paths if path.suffix.lower() == FEATURES_SUFFIX}
        paths = [path for path in paths if path.suffix != TORCH_SUFFIX or key(path) not in better]
    if not any(map(why_unsupported, paths)):
        return paths
    taken = {
        key(path)
        for path in paths
        if not why_unsupported(path) and slide_suffix(path) not in PICTURE_SUFFIXES
    }
    kept = []
    for path in paths:
        if not why_unsupported(path):
            kept.append(path)
        elif key(path) not in taken:
            kept.append(path)
            taken.add(key(path))
    return kept


def find_slides(root: Path) -> list[Path]:
    """List the slides in and under `root`, with those that `why_unsupported` explains.

    A folder that holds one DICOM series is one slide. A series that shares its folder with other
    slides is listed as its first file.
    """
    if not root.is_dir() or is_unsupported_folder(root):
        return [root] if (is_slide(root) or is_dicom(root)) and root.exists() else []
    slides: list[Path] = []
    for folder, files in _walk(root):
        dicom = without_twins(filter(is_dicom, files))
        others = [f for f in files if is_slide(f) and format_suffix(f) not in DICOM_SUFFIXES]
        series = _by_series(dicom)
        broken = series.pop(None, [])
        if len(series) == 1 and not any(map(splits_dicom_folder, others)):
            slides += [folder, *others]
        else:
            slides += [*others, *broken, *(members[0] for members in series.values())]
    return without_twins(slides)


def find_feature_files(root: Path) -> list[Path]:
    """List the feature files under `root`, with those that `why_unsupported` explains."""
    files = (file for _, files in _walk(root) for file in files)
    return without_twins(f for f in files if format_suffix(f) in (FEATURES_SUFFIX, TORCH_SUFFIX))


def splits_dicom_folder(path: PurePath) -> bool:
    """Whether this file, by lying beside a DICOM series, keeps their folder from being a slide."""
    return slide_suffix(path) not in {"", *DICOM_SUFFIXES, *PICTURE_SUFFIXES}


def slide_files(path: Path) -> list[Path]:
    """List every file that holds the slide's bytes. An unsupported slide is just its own path."""
    if why_unsupported(path):
        return [path]
    if path.is_dir():
        return _dicom_files(path)
    if is_dicom(path):
        series = _by_series(_dicom_files(path.parent))
        return next((files for key, files in series.items() if key and path in files), [path])
    if slide_suffix(path) == ".mrxs":
        return [path, *_visible_files(path.with_suffix(""))]
    return [path]


@lru_cache(maxsize=2**17)
def _ending(name: str) -> re.Match[str] | None:
    return _ENDING.search(name)


def _walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its visible files, following links. A Zarr folder counts as a file."""
    for parent, folders, names in os.walk(root, followlinks=True):
        folder = Path(parent)
        names += [name for name in folders if is_unsupported_folder(PurePath(name))]
        files = [folder / name for name in names if not name.startswith(".")]
        passed_over = {*files, *map(companion_folder, files)} if folders else set()
        above = {path.resolve() for path in (folder, *folder.parents)}
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and folder / name not in passed_over
            and (folder / name).resolve() not in above  # A link back up would never end.
        ]
        yield folder, files


def _first_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            return b""
        with path.open("rb") as file:
            return file.read(132)
    except OSError:
        return b""


def _by_series(files: list[Path]) -> dict[str | None, list[Path]]:
    if not files:
        return {}
    from slidegate.slides.readers.dicom_series import (
        series_of,  # Heavy, and most cohorts have no DICOM.
    )

    series: dict[str | None, list[Path]] = {}
    for file in files:
        series.setdefault(series_of(file), []).append(file)
    return series


def _dicom_files(folder: Path) -> list[Path]:
    return without_twins(filter(is_dicom, _visible_files(folder)))


def _visible_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.is_file())
