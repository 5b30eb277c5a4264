"""Each cohort's slides on a few pages, for checking masks and tissue maps by eye."""

from pathlib import Path
from typing import Any

import pandas as pd

from slidegate.features.store import MISSING, OK, FeatureStore
from slidegate.slides.losses import large_loss
from slidegate.slides.pictures import contact_sheet

_SHEET_SLIDES = 100


def draw_contact_sheets(index: pd.DataFrame, store: FeatureStore, folder: Path) -> None:
    shown = index[index["status"] != MISSING]
    folder.mkdir(parents=True, exist_ok=True)
    for cohort, slides in shown.groupby("cohort"):
        items = [
            (slide, _fault(row), store.picture(slide) if store.picture(slide).exists() else None)
            for slide, row in zip(slides["slide_id"], slides.to_dict("records"), strict=True)
        ]
        for page, first in enumerate(range(0, len(items), _SHEET_SLIDES), start=1):
            contact_sheet(items[first : first + _SHEET_SLIDES]).save(
                folder / f"{cohort}-{page}.jpg"
            )


def _fault(row: dict[str, Any]) -> str:
    if row["status"] != OK:
        return str(row["status"])
    loss = large_loss(row)
    return f"{loss.lost_to_ink:.0%} ink, {loss.lost_to_blur:.0%} blur" if loss else ""
