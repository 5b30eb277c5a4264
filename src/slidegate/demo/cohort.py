"""Writes the demo: two hospitals' slides and tables, and a study."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate.cohorts.tables import save_csv
from slidegate.demo.drawing import MPP, Tumour, draw_slide
from slidegate.errors import InputError
from slidegate.files import write_text
from slidegate.slides.writing import write_slide
from slidegate.study.workspace import Workspace

STUDY = Path(__file__).with_name("study.yaml")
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


def draw_demo(workspace: Workspace) -> None:
    """Draw the demo, unless the folder holds it already."""
    study = STUDY.read_text(encoding="utf-8")
    title = study.splitlines()[0].encode()
    if workspace.study_file.exists() and workspace.study_file.read_bytes().startswith(title):
        return
    if workspace.folder.exists() and any(p.name != "synthetic" for p in workspace.folder.iterdir()):
        raise InputError(f"{workspace.folder} holds other files. Give the demo a new folder.")
    draw_cohort(workspace.folder / "synthetic", "internal", patients=64)
    draw_cohort(workspace.folder / "synthetic", "external", patients=48)
    write_text(workspace.study_file, study)


def draw_cohort(
    folder: Path, name: str, *, patients: int, size: tuple[int, int] = (1280, 1024)
) -> None:
    """Write `<name>.csv` and `<name>/`. Every ninth patient has a second slide."""
    slides = [(n, letter) for n in range(patients) for letter in ("AB" if n % 9 == 0 else "A")]

    def draw(number: int, letter: str) -> dict[str, object]:
        tumour, patient = (
            _TUMOURS[number % len(_TUMOURS)],
            f"SYNTHETIC-{name[:3].upper()}-{number:03}",
        )
        seed = int.from_bytes(f"{patient}{letter}".encode())
        pixels = draw_slide(tumour, size, np.array(_TINTS[name]), seed)
        write_slide(
            folder / name / f"{patient}-{letter}.svs", pixels, MPP, objective=20, downsamples=(2, 4)
        )
        return {
            "Patient ID": patient,
            "Slide ID": f"{patient}-{letter}",
            "IDH status": "WT" if tumour.idh_wildtype else "Mutant",
            "1p/19q codeletion": "codel" if tumour.codeleted else "non-codel",
            "CDKN2A": -2 if tumour.cdkn_deleted else 0,
            "NMP": "present" if tumour.nmp else "absent",
        }

    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(draw, *zip(*slides, strict=True)))
    save_csv(pd.DataFrame(rows), folder / f"{name}.csv")
