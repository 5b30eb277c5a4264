"""Which files are slides, and what they are called."""

import os
import re
from pathlib import Path, PurePath

READER_VERSION = 7
"""Part of the feature cache key. Raise it when a change moves any tile or alters any pixel."""

PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png"})
SLIDE_SUFFIXES = PICTURE_SUFFIXES | {
    *(".svs", ".tif", ".tiff", ".btf", ".ome.tif", ".ome.tiff", ".ome.btf"),
    *(".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".czi", ".dcm"),
}
_SUFFIX = re.compile(f"(?:{'|'.join(map(re.escape, SLIDE_SUFFIXES))})$")


def slide_suffix(path: PurePath) -> str:
    """Return the longest slide suffix that the name ends in, in lower case; else ''."""
    found = _SUFFIX.search(path.name.lower())
    return found[0] if found else ""


def slide_name(path: PurePath) -> str:
    return path.name[: len(path.name) - len(slide_suffix(path))]


def find_slides(root: Path) -> list[Path]:
    """List the slides in and under `root`.

    A folder that holds one DICOM series is one slide. A series that shares its folder with other
    slides is listed as its first file.
    """
    if not root.is_dir():
        return [root] if slide_suffix(root) and root.exists() else []
    slides: list[Path] = []
    for parent, folders, names in os.walk(root, followlinks=True):
        folder = Path(parent)
        files = [folder / name for name in names if not name.startswith(".")]
        found = [file for file in files if slide_suffix(file)]
        data_folders = {slide_name(file) for file in found if slide_suffix(file) == ".mrxs"}
        above = {path.resolve() for path in (folder, *folder.parents)}
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in data_folders
            and (folder / name).resolve() not in above  # A link back up would never end.
        ]
        dicom = sorted(file for file in found if slide_suffix(file) == ".dcm")
        others = [file for file in found if slide_suffix(file) != ".dcm"]
        series = _by_series(dicom)
        broken = series.pop(None, [])
        if len(series) == 1 and all(slide_suffix(file) in PICTURE_SUFFIXES for file in others):
            slides += [folder, *others]
        else:
            slides += [*others, *broken, *(members[0] for members in series.values())]
    return sorted(slides)


def slide_files(path: Path) -> list[Path]:
    """List every file that holds the slide's bytes."""
    if path.is_dir():
        return _dicom_files(path)
    if slide_suffix(path) == ".dcm":
        series = _by_series(_dicom_files(path.parent))
        return next((files for key, files in series.items() if key and path in files), [path])
    if slide_suffix(path) == ".mrxs":
        return [path, *_visible_files(path.with_suffix(""))]
    return [path]


def _by_series(files: list[Path]) -> dict[str | None, list[Path]]:
    if not files:
        return {}
    from slidegate.slides.dicom import series_of  # Heavy, and most cohorts have no DICOM.

    series: dict[str | None, list[Path]] = {}
    for file in files:
        series.setdefault(series_of(file), []).append(file)
    return series


def _dicom_files(folder: Path) -> list[Path]:
    return [file for file in _visible_files(folder) if slide_suffix(file) == ".dcm"]


def _visible_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.is_file())
