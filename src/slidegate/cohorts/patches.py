"""Folders of labelled patches: their classes, their checksums and their split."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate.cohorts.ids import person_key, person_keys
from slidegate.cohorts.manifest import Checksums
from slidegate.cohorts.splits import deal
from slidegate.errors import InputError, listing, suggest
from slidegate.study.tissue import Patches, Tissue, TissueTraining
from slidegate.study.workspace import Workspace

PARTS = ["train", "validation", "test"]
_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp")
_LEAST_PER_CLASS = 10


def list_patches(tissue: Tissue, workspace: Workspace, checksums: Checksums) -> pd.DataFrame:
    """Return a row per distinct patch: source, path, class, mpp, checksum and part."""
    tables = [
        _listed(source, workspace).assign(source=n) for n, source in enumerate(tissue.patches)
    ]
    patches = pd.concat(tables, ignore_index=True)
    keys = patches["class"].str.casefold()
    patches["class"] = patches["class"].groupby(keys).transform("first")
    for name in tissue.leave_out:
        if name.casefold() not in set(keys):
            hint = suggest(name, patches["class"].unique())
            raise InputError(f"tissue.leave_out: there is no class '{name}'. {hint}")
    patches = patches[~keys.isin([name.casefold() for name in tissue.leave_out])]
    _require_one_name_for_tumour(patches, tissue)

    sums = checksums.of(patches["file"])
    patches = _distinct(patches.assign(checksum=[sums[file] for file in patches["file"]]))
    parts = [_split(group, tissue.training) for _, group in patches.groupby(patches["slide"] != "")]
    patches = patches.assign(part=pd.concat(parts))
    _require_learnable(patches)
    return patches.reset_index(drop=True)


def cut_from(patches: pd.DataFrame, ids: pd.Series) -> pd.Series:
    """Return which of these patient or slide ids name the source of a patch.

    `patches` has each one's `path`, and the `slide` that the study's pattern found there, if any.
    """
    keys = person_keys(ids)
    stated = person_keys(patches["slide"].drop_duplicates())
    # The slide 17-A is the patient 17's, but the slide 2019-412 is not the patient 2019's.
    found = {slide[: end.start()] for slide in stated for end in re.finditer(r" (?!\d)|$", slide)}
    # Anywhere in a path, a short or plain id could be a patch's number or its place.
    telling = set(keys[keys.str.fullmatch(r"(?=.*\d)(?=.*[^\d ])(?: ?\S){5,}")])
    lengths = {key.count(" ") + 1 for key in telling}
    for words in (person_key(name).split() for name in (*patches["path"], *stated) if telling):
        runs = (" ".join(words[n : n + size]) for size in lengths for n in range(len(words)))
        found.update(telling.intersection(runs))
    return keys.isin(found)


def _listed(source: Patches, workspace: Workspace) -> pd.DataFrame:
    root = workspace.locate(source.path)
    if not root.is_dir():
        remedy = " Run `slidegate fetch`." if source.url else ""
        raise InputError(f"tissue.patches: there is no folder {root}.{remedy}")
    paths = sorted(_pictures(root))
    if loose := [path for path in paths if "/" not in path]:
        raise InputError(f"{root} has pictures outside its class folders: {listing(loose, 3)}.")
    if not paths:
        raise InputError(f"{root} holds no pictures ({', '.join(_SUFFIXES)}).")
    folders = [path.partition("/")[0] for path in paths]
    for name in source.rename.keys() - set(folders):
        raise InputError(f"rename: {root} has no folder '{name}'. {suggest(name, set(folders))}")
    classes = [source.rename.get(folder, folder) for folder in folders]
    table = pd.DataFrame({"path": paths, "class": classes, "mpp": source.mpp})
    return table.assign(
        file=[root / path for path in paths],
        slide=[_slide_of(path, source) for path in paths],
        renamed=[folder in source.rename for folder in folders],
    )


def _pictures(root: Path) -> Iterator[str]:
    """Class folders are often links. What starts with a dot, or is macOS's, is not a picture."""
    for folder, inner, names in os.walk(root, followlinks=True):
        inner[:] = [name for name in inner if not name.startswith((".", "__MACOSX"))]
        place = Path(folder).relative_to(root)
        for name in names:
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield (place / name).as_posix()


def _slide_of(path: str, source: Patches) -> str:
    if source.slide is None:
        return ""
    if not (found := source.slide.search(path)) or not found[0]:
        raise InputError(f"The pattern '{source.slide.pattern}' finds no slide in {path}.")
    return found[found.lastindex or 0]


def _require_one_name_for_tumour(patches: pd.DataFrame, tissue: Tissue) -> None:
    """Under a second name, a source's tumour would be learnt as a class that no bag keeps."""
    is_tumour = patches["class"].str.casefold().isin([name.casefold() for name in tissue.tumour])
    shared = patches.loc[patches["source"].isin(patches.loc[is_tumour, "source"]), "class"]
    strange = patches[~patches["class"].isin(shared) & ~patches["renamed"]]
    if is_tumour.any() and len(strange):
        source, names = tissue.patches[strange["source"].iloc[0]], strange["class"].unique()
        raise InputError(
            f"{source.path} has no class {listing(tissue.tumour)}, and its {listing(names)} match "
            f"no other source's. Give each its class, as in `rename: {{{names[0]}: CLASS}}`."
        )


def _distinct(patches: pd.DataFrame) -> pd.DataFrame:
    """Drop copies of a picture, since they could land on both sides of the split."""
    labelled = patches.drop_duplicates(["checksum", "class"]).sort_values("checksum", kind="stable")
    if len(clashing := labelled[labelled["checksum"].duplicated(keep=False)]):
        first, second = clashing["file"][:2]
        raise InputError(f"{first} and {second} are one picture in two classes. Remove one.")
    return labelled


def _split(patches: pd.DataFrame, settings: TissueTraining) -> pd.Series:
    shares = [1 - settings.validation - settings.test, settings.validation, settings.test]
    if patches["slide"].any():
        counts = pd.crosstab(patches["slide"], patches["class"])
        if len(counts) < len(PARTS):
            raise InputError(f"A split by slide needs 3 slides, not {listing(counts.index)}.")
        counts.insert(0, 0, counts.sum(axis=1))
        return patches["slide"].map(
            deal(counts, dict(zip(PARTS, shares, strict=True)), settings.seed)
        )
    by_class = patches.sample(frac=1, random_state=settings.seed).groupby("class")["class"]
    place = (by_class.cumcount() + 0.5) / by_class.transform("size")
    return pd.Series(np.array(PARTS)[np.cumsum(shares).searchsorted(place)], place.index)


def _require_learnable(patches: pd.DataFrame) -> None:
    sizes = patches["class"].value_counts()
    if len(sizes) < 2:
        raise InputError(
            f"The patches have one class at most ({listing(sizes.index)}). `path` must be the "
            "folder that holds the class folders."
        )
    if len(scarce := sizes[sizes < _LEAST_PER_CLASS]):
        raise InputError(
            f"A class needs {_LEAST_PER_CLASS} different patches, and {listing(scarce.index)} "
            "have fewer. Add some, or list the class under `tissue.leave_out`."
        )
    trained = patches.loc[patches["part"] == "train", "class"]
    if untrained := sorted(set(sizes.index) - set(trained)):
        raise InputError(f"The split leaves no training patch of {listing(untrained)}.")
    for part in set(PARTS) - set(patches["part"]):
        raise InputError(f"The split leaves no {part} patch. Raise `tissue.training.{part}`.")
