"""Pairs slides with their files of outlines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from slidegate.cohorts.matching import files_by_name
from slidegate.errors import InputError, listing

_SUFFIXES = (".geojson", ".json", ".xml")


def outlines_for(
    slides: Mapping[str, str], folder: Path, neighbours: Iterable[str] = ()
) -> dict[str, Path]:
    """Return the file of each slide that has one. `slides` has their paths, by slide id.

    A file is named after the slide's file, with or without its suffix, or after its id. Where
    slides share a name, its folders must be theirs. `neighbours` are other slides beside
    them, whose outlines must not be taken for theirs.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder of outlines at {folder}.")
    files = sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.suffix.lower() in _SUFFIXES and path.is_file()
    )
    owners = {path: name for name, path in slides.items()}
    by_id = {name.casefold(): name for name in slides}
    named = pd.Series([path.stem for path in files], dtype=str)
    placed = pd.Series([str(path.relative_to(folder).with_suffix("")) for path in files], dtype=str)
    found = defaultdict(list)
    every = dict.fromkeys([*owners, *neighbours])
    candidates = zip(files_by_name(named, every), files_by_name(placed, every), strict=True)
    for path, (by_name, by_place) in zip(files, candidates, strict=True):
        fitting = by_place if by_name[1:] else by_name
        meant = [owners[slide] for slide in fitting if slide in owners]
        if meant and fitting[1:]:
            raise InputError(
                f"{path} could be for {listing(fitting)}. Put it in a folder like its slide's."
            )
        if not by_name and (key := path.stem.casefold()) in by_id:
            meant = [by_id[key]]
        for name in meant:
            found[name].append(path)
    for name, paths in found.items():
        if paths[1:]:
            raise InputError(f"The slide {name} has several files of outlines: {listing(paths)}.")
    return {name: paths[0] for name, paths in found.items()}
