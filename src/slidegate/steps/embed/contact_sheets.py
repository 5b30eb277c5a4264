"""Each cohort's slides on a few pages, for checking masks and tissue maps by eye."""

from pathlib import Path
from typing import Any

import pandas as pd

from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.features.store import MISSING, OK, FeatureStore
from slidegate.slides.losses import large_loss

_SHEET_SLIDES = 100


def draw_contact_sheets(
    index: pd.DataFrame, store: FeatureStore, folder: Path, *, changed: bool
) -> None:
    shown = index[index["status"] != MISSING]
    listed, contents = folder / "slides.csv", shown[["cohort", "features", "slide_id", "status"]]
    if not changed and listed.exists() and load_csv(listed).equals(contents.reset_index(drop=True)):
        return
    from slidegate.slides.pictures import contact_sheet

    for old in folder.glob("*.jpg"):
        old.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for cohort, own in shown.groupby("cohort"):
        items = [
            (slide, _fault(row), store.picture(slide) if store.picture(slide).exists() else None)
            for slide, row in zip(own["slide_id"], own.to_dict("records"), strict=True)
        ]
        for page, first in enumerate(range(0, len(items), _SHEET_SLIDES), start=1):
            contact_sheet(items[first : first + _SHEET_SLIDES]).save(
                folder / f"{cohort}-{page}.jpg"
            )
    save_csv(contents, listed)


def _fault(row: dict[str, Any]) -> str:
    if row["status"] != OK:
        return str(row["status"])
    loss = large_loss(row)
    return f"{loss.lost_to_ink:.0%} ink, {loss.lost_to_blur:.0%} blur" if loss else ""
