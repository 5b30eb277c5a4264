"""The report on a frozen model: its metrics, and how far each cohort lies from what it knows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl

from slidegate.reports import figures
from slidegate.reports.comparison import CohortComparison, inlined, write_sections
from slidegate.reports.pages import render
from slidegate.runtime.files import write_text

MODEL = "model"


def write_evaluation(
    folder: Path,
    cohorts: Sequence[CohortComparison],
    *,
    familiar: Mapping[int, float],
    strata: Sequence[str],
    **heading: object,
) -> None:
    """Write the report. `familiar` gives percentiles of the internal slides' distances."""
    distances = {c.name: c.variants[MODEL].slides["distance"].to_numpy(float) for c in cohorts}
    with mpl.rc_context(figures.STYLE):
        svg = figures.to_svg(figures.distance_plot(distances, familiar))
    write_text(folder / "figures" / "distance.svg", svg)
    sections = write_sections(folder, cohorts, MODEL, strata)
    page = render("evaluation.html", sections=sections, distances=inlined(svg), **heading)
    write_text(folder / "report.html", page)
