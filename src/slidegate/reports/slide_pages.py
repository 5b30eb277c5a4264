"""A page for each slide, and the list that leads to them."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from PIL import Image

from slidegate.evaluation.predictions import Decider
from slidegate.reports import heatmaps
from slidegate.reports.pages import render
from slidegate.slides.losses import large_loss
from slidegate.slides.maps import TileMap


@dataclass(frozen=True)
class Heading:
    slide_id: str
    patient_id: str
    model: str
    data_version: str


@dataclass(frozen=True)
class Panel:
    """One heatmap on a slide's page."""

    map: TileMap
    picture: Image.Image
    top: Sequence[Image.Image]
    """The top tiles, in order. Empty if the slide's pixels are not at hand."""


def slide_page(
    heading: Heading,
    decider: Decider,
    row: Mapping[str, Any],
    *,
    facts: Mapping[str, str],
    overview: Image.Image | None = None,
    mask: Image.Image | None = None,
    tissue: Image.Image | None = None,
    panels: Sequence[Panel] = (),
) -> str:
    """Return the HTML page for one slide's prediction."""
    colours = {"against": heatmaps.AGAINST, "neutral": heatmaps.NEUTRAL, "for": heatmaps.FOR}
    return render(
        "slide.html",
        heading=heading,
        decider=decider,
        tasks=diagnosis_first(decider),
        row=row,
        facts=facts,
        overview=overview,
        mask=mask,
        loss=large_loss(row),
        tissue=tissue,
        panels=panels,
        colours=colours,
        inline=_inline,
        percent=_percent,
    )


def index_page(model: str, decider: Decider, slides: pd.DataFrame, links: Mapping[str, str]) -> str:
    """Return the HTML list of all slides. `links` gives the page of each slide id that has one."""
    return render(
        "predictions.html",
        model=model,
        tasks=diagnosis_first(decider),
        rows=slides.to_dict("records"),
        links=links,
        large_loss=large_loss,
        percent=_percent,
    )


def diagnosis_first(decider: Decider) -> list[str]:
    """Return the predicted tasks, with the diagnosis first."""
    return sorted(
        decider.thresholds, key=lambda task: decider.scheme.tasks[task].role != "diagnosis"
    )


def _inline(picture: Image.Image) -> str:
    data = io.BytesIO()
    picture.convert("RGB").save(data, "jpeg", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()


def _percent(probability: float) -> str:
    """No model is certain, so rounding never gives 0% or 100%."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"
