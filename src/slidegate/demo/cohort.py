"""Draws a hospital's slides, and writes their table."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate.cohorts.tables import save_csv
from slidegate.demo.drawing import MPP, Tumour, draw_slide
from slidegate.slides.writing import write_slide

_TINTS = {"internal": (1.0, 1.0, 1.0), "external": (1.12, 0.95, 0.88)}
# Two of each diagnosis: IDH wildtype, codeleted, CDKN deleted, NMP.
_TUMOURS = [
    Tumour(True, False, True, True),
    Tumour(False, True, False, False),
    Tumour(False, False, True, False),
    Tumour(False, False, False, False),
    Tumour(True, False, False, True),
    Tumour(False, True, False, False),
    Tumour(False, False, False, True),
    Tumour(False, False, False, False),
]


Case = Callable[[int], tuple[Tumour, Mapping[str, object]]]
"""Gives a numbered patient's tumour, and the cells that label it."""


def draw_glioma(folder: Path) -> None:
    """Write the slides and tables of the glioma demo."""
    draw_cohort(folder, "internal", patients=64)
    draw_cohort(folder, "external", patients=48)


def _glioma(number: int) -> tuple[Tumour, dict[str, object]]:
    tumour = _TUMOURS[number % len(_TUMOURS)]
    return tumour, {
        "IDH status": "WT" if tumour.idh_wildtype else "Mutant",
        "1p/19q codeletion": "codel" if tumour.codeleted else "non-codel",
        "CDKN2A": -2 if tumour.cdkn_deleted else 0,
        "NMP": "present" if tumour.nmp else "absent",
    }


def draw_cohort(
    folder: Path,
    name: str,
    *,
    patients: int,
    size: tuple[int, int] = (1280, 1024),
    case: Case = _glioma,
) -> None:
    """Write `<name>.csv` and `<name>/`. Every ninth patient has a second slide."""
    slides = [(n, letter) for n in range(patients) for letter in ("AB" if n % 9 == 0 else "A")]

    def draw(number: int, letter: str) -> dict[str, object]:
        (tumour, cells), patient = case(number), f"SYNTHETIC-{name[:3].upper()}-{number:03}"
        seed = int.from_bytes(f"{patient}{letter}".encode())
        pixels = draw_slide(tumour, size, np.array(_TINTS[name]), seed).pixels
        write_slide(
            folder / name / f"{patient}-{letter}.svs", pixels, MPP, objective=20, downsamples=(2, 4)
        )
        return {"Patient ID": patient, "Slide ID": f"{patient}-{letter}", **cells}

    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(draw, *zip(*slides, strict=True)))
    save_csv(pd.DataFrame(rows), folder / f"{name}.csv")
