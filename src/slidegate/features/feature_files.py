"""Opens other tools' feature files: HDF5, and PyTorch's .pt without running any pickled code."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import h5py
import numpy as np

from slidegate.slides.formats import TORCH_SUFFIX, check_supported
from slidegate.slides.problems import SlideProblem

# Each tool's name for its features, and the unit of its coordinates.
UNITS = {"features": "level-0 pixels", "feats": "micrometres", "Res_feature": "unstated"}
_COORDS = ("coords", "patches_coor")


@dataclass(frozen=True)
class FeatureFile:
    """Its arrays have a shape, and are read when they are turned into NumPy's."""

    values: Any
    coords: Any | None
    unit: str
    stated: dict[str, Any]
    """What the file says of how it was made."""


@contextmanager
def open_features(path: Path) -> Iterator[FeatureFile]:
    check_supported(path)
    if path.suffix == TORCH_SUFFIX:
        yield _torch_file(path)
        return
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (name := next((name for name in UNITS if name in file), None)) is None:
                raise _without_features(path, list(file))
            places = next((file[name] for name in _COORDS if name in file), None)
            stated = {**file.attrs, **file[name].attrs, **({} if places is None else places.attrs)}
            yield FeatureFile(file[name], places, UNITS[name], stated)
    except OSError as error:
        raise SlideProblem("unreadable", f"{path.name} is not a whole HDF5 file.") from error


def _torch_file(path: Path) -> FeatureFile:
    import torch

    # TRIDENT saves a NumPy array, which NumPy 1 and 2 pickle under different names.
    rebuild = np.zeros(1).__reduce__()[0]
    numpy_parts: list[Any] = [np.ndarray, np.dtype, *(type(np.dtype(kind)) for kind in "efdilq")]
    numpy_parts += [
        (rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")
    ]
    try:
        with torch.serialization.safe_globals(numpy_parts):
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        ValueError,
    ) as error:
        raise SlideProblem(
            "unreadable",
            f"{path.name} is damaged, or holds Python objects besides its numbers, which are not "
            "loaded because they could run code. Save the features alone with `torch.save`.",
        ) from error
    parts = saved if isinstance(saved, dict) else {"features": saved}
    arrays = {
        name: (part.detach().float().numpy() if isinstance(part, torch.Tensor) else part)
        for name, part in parts.items()
        if isinstance(part, torch.Tensor | np.ndarray)
    }
    if (name := next((name for name in UNITS if name in arrays), None)) is None:
        raise _without_features(path, list(map(str, parts)) if parts is saved else ["no array"])
    return FeatureFile(arrays[name], arrays.get("coords"), UNITS[name], {})


def _without_features(path: Path, names: list[str]) -> SlideProblem:
    return SlideProblem(
        "unreadable",
        f"{path.name} holds no features, only {', '.join(names)}. For CLAM, give the folder "
        "h5_files or pt_files, not patches.",
    )
