"""The slides that `predict` is given, and whose they are."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from slidegate.backends.s3 import SlideCache
from slidegate.cohorts.barcodes import NORMAL_TISSUE, parse_barcodes
from slidegate.cohorts.ids import patient_ids, read_with_ids, require_intact_ids, standard_column
from slidegate.cohorts.matching import files_by_name, is_supported, slide_ids
from slidegate.errors import InputError, listing
from slidegate.runtime.files import stamp_of
from slidegate.slides.formats import slide_files
from slidegate.steps.data.sources import find_inputs, slides_at, streamed
from slidegate.study.cohort import is_s3

_CPTAC_PATIENT = r"^(C3[LN]-\d{5})(?:$|[\W_])"


@dataclass(frozen=True)
class Found:
    name: str
    """Its whole path or URL."""
    locate: Callable[[], AbstractContextManager[Path]]
    version: Callable[[], object]
    """Changes when its bytes do."""
    context: Path | None = None


@dataclass(frozen=True)
class NewSlide:
    slide_id: str
    patient_id: str
    file: Found


def new_slides(
    inputs: Sequence[str],
    cache: SlideCache,
    *,
    features: bool,
    context: Path | None = None,
    patients: Path | None = None,
) -> list[NewSlide]:
    found: dict[str, Found] = {}
    for given in inputs:
        inside = (
            _on_s3(given, cache, features) if is_s3(given) else _local(given, features, context)
        )
        if not inside:
            raise InputError(
                f"There are no {'feature files' if features else 'slides'} in {given}."
            )
        found |= {file.name: file for file in inside}
    # A file's name need not be valid UTF-8, but a table's cell must.
    names = pd.Series([name.encode(errors="replace").decode() for name in found], dtype=str)
    ids = _ids(names)
    if len(repeated := names[ids.str.casefold().duplicated(keep=False)]):
        raise InputError(f"These files share a slide id: {listing(repeated)}. Predict them apart.")
    owners = _listed_patients(patients, names).fillna(ids) if patients else _barcode_patients(ids)
    return [NewSlide(*parts) for parts in zip(ids, owners, found.values(), strict=True)]


def _ids(names: pd.Series) -> pd.Series:
    """An unsupported file never changes a readable slide's id: it falls back on its own path."""
    readable = names[names.map(is_supported).astype(bool)]
    ids = slide_ids(names, names)
    ids[readable.index] = slide_ids(readable, readable)
    gives_way = ids.str.casefold().duplicated(keep=False) & ~names.index.isin(readable.index)
    return ids.mask(gives_way, names)


def _local(given: str, features: bool, context: Path | None) -> list[Found]:
    root = Path(given).expanduser().absolute()
    if not root.exists():
        raise InputError(f"There is no file or folder {given}.")
    paths = find_inputs(root, features=features) if root.is_dir() else [root]
    found = []
    for path in paths:
        low = context and context.absolute() / (
            path.name if path == root else path.relative_to(root)
        )
        if not (context and path.is_relative_to(context.absolute())):
            version = partial(_stamps, path, low)
            found.append(Found(str(path), partial(_in_place, path), version, low))
    return found


def _in_place(path: Path) -> AbstractContextManager[Path]:
    return nullcontext(path)


def _stamps(path: Path, context: Path | None) -> object:
    files = [file for file in (*slide_files(path), context) if file and file.exists()]
    return [(str(file), stamp_of(file)) for file in files]


def _on_s3(url: str, cache: SlideCache, features: bool) -> list[Found]:
    if features:
        raise InputError(f"Feature files must be local. Copy {url} first.")
    base, slides = slides_at(url)
    return [
        Found(
            f"{base}/{slide}",
            partial(streamed, cache, base, slide, files),
            partial(list, [astuple(file) for file in files]),
        )
        for slide, files in slides.items()
    ]


def _barcode_patients(ids: pd.Series) -> pd.Series:
    """Normal tissue goes by its sample, so that it does not dilute the patient's tumour."""
    tcga = parse_barcodes(ids)
    named = tcga["patient"].mask(tcga["sample_type"].isin(NORMAL_TISSUE), tcga["sample"])
    return named.where(named != "", ids.str.upper().str.extract(_CPTAC_PATIENT)[0]).fillna(ids)


def _listed_patients(path: Path, names: pd.Series) -> pd.Series:
    cells = read_with_ids(path, None, {})
    slides, patients = (standard_column(cells, key, {}) for key in ("slide_id", "patient_id"))
    if slides is None or patients is None:
        raise InputError(f"{path.name} needs the columns `slide_id` and `patient_id`.")
    files = files_by_name(slides, names)
    require_intact_ids(cells, files)
    if len(vague := slides[files.str.len() > 1]):
        raise InputError(
            f"{path.name}: {listing(vague)} could mean several files. Add each one's folder."
        )
    pairs = pd.DataFrame({"name": files.str[0], "patient": patient_ids(cells, {})})
    pairs = pairs[pairs["name"].notna() & (pairs["patient"] != "")].drop_duplicates()
    if len(shared := pairs.loc[pairs["name"].duplicated(), "name"]):
        raise InputError(f"{path.name} gives several patients for {listing(shared.unique())}.")
    owners = names.map(pairs.set_index("name")["patient"].to_dict())
    if unknown := list(filter(is_supported, names[owners.isna()])):
        raise InputError(f"{path.name} gives no patient for {listing(unknown)}.")
    return owners.astype(object)
