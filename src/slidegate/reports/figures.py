"""The comparison's figures."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slidegate.evaluation.comparison import Scores
from slidegate.evaluation.metrics import Floats, Scored, metric
from slidegate.evaluation.standings import Standing

_INK, _ACCENT, _FAINT = "#1d2430", "#c2410c", "#c3c9d2"
_PANEL_INCHES = 2.7
_GROUPS = 5
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "slidegate",
    "text.parse_math": False,
}


def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def roc_curves(variants: Mapping[str, Scores], reference: str, candidate: str) -> Figure:
    """Draw ROC curves per patient. With several classes, each is the mean over the classes."""
    tasks = variants[reference].tasks
    figure, panels = _panels(tasks, "1 − specificity", "sensitivity")
    colours = {reference: _INK} | ({candidate: _ACCENT} if candidate != reference else {})
    for task, panel in zip(tasks, panels, strict=True):
        panel.plot([0, 1], [0, 1], ":", color=_FAINT)
        for name, scores in variants.items():
            scored = scores.decider.scored(scores.patients, task) if task in scores.tasks else None
            if scored is None or np.isnan(area := metric("auroc", scored)[0]):
                continue
            look = (
                {"color": colours[name], "label": f"{name} {area:.3f}", "zorder": 3}
                if name in colours
                else {"color": _FAINT, "linewidth": 0.6}
            )
            panel.plot(*_roc(scored), **look)  # type: ignore[arg-type]
        if panel.get_legend_handles_labels()[0]:
            panel.legend(loc="lower right", frameon=False)
        else:
            panel.text(0.5, 0.6, "undefined", ha="center")
    return figure


def confusion_matrices(scores: Scores) -> Figure:
    figure, panels = _panels(scores.tasks, "predicted", "true")
    for task, panel in zip(scores.tasks, panels, strict=True):
        scored, classes = (
            scores.decider.scored(scores.patients, task),
            scores.decider.scheme.tasks[task].classes,
        )
        counts = np.zeros((len(classes),) * 2, dtype=int)
        np.add.at(counts, (scored.truth, scored.predicted), 1)
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        panel.pcolormesh(*[np.arange(len(classes))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else _INK
            panel.text(column, row, str(count), ha="center", va="center", color=colour)
        panel.set_xticks(range(len(classes)), classes, rotation=30, ha="right")
        panel.set_yticks(range(len(classes)), classes)
        panel.invert_yaxis()
    figure.set_figheight(_PANEL_INCHES + 0.3)
    figure.set_figwidth(figure.get_figwidth() * 1.15)
    return figure


def calibration_curves(scores: Scores) -> Figure:
    """Plot observed against predicted shares, in equal groups of patients, all classes pooled."""
    figure, panels = _panels(scores.tasks, "predicted probability", "observed share")
    for task, panel in zip(scores.tasks, panels, strict=True):
        scored = scores.decider.scored(scores.patients, task)
        targets = scored.targets(None)
        claimed = scored.probabilities[:, targets].ravel()
        happened = (scored.truth[:, None] == targets).ravel()
        groups = [group for group in np.array_split(claimed.argsort(), _GROUPS) if len(group)]
        panel.plot([0, 1], [0, 1], ":", color=_FAINT)
        panel.plot(
            [claimed[g].mean() for g in groups],
            [happened[g].mean() for g in groups],
            "o-",
            color=_INK,
        )
    return figure


def forest_plot(rows: Sequence[Standing], reference: str) -> Figure:
    """Plot each variant's difference from the reference in mean AUROC, with its interval."""
    compared = [row for row in rows if row.difference and row.difference.value is not None]
    figure = Figure(figsize=(7, 1 + 0.22 * len(compared)), layout="constrained")
    panel = figure.subplots()
    panel.axvline(0, color=_FAINT)
    for place, row in enumerate(compared):
        assert row.difference is not None
        colour = _INK if row.conclusion == "within noise" else _ACCENT
        ends = np.array([row.difference.low, row.difference.high], dtype=float)
        panel.plot(ends, [place] * 2, color=colour)
        panel.plot(np.array([row.difference.value]), [place], "o", color=colour, markersize=4)
    panel.set_yticks(range(len(compared)), [row.variant for row in compared])
    panel.set_ylim(len(compared) - 0.4, -0.6)
    panel.set_xlabel(f"mean AUROC minus that of {reference} (orange: beyond noise)")
    return figure


def distance_plot(cohorts: Mapping[str, Floats], familiar: Mapping[int, float]) -> Figure:
    """Plot each cohort's distances from the training data, beside those of internal slides."""
    parts = {"whislo": 5, "q1": 25, "med": 50, "q3": 75, "whishi": 95}
    boxes: list[dict[str, Any]] = [
        {"label": "the model's own slides"} | {part: familiar[p] for part, p in parts.items()},
        *(
            {"label": name} | {part: np.percentile(distances, p) for part, p in parts.items()}
            for name, distances in cohorts.items()
        ),
    ]
    figure = Figure(figsize=(7, 0.9 + 0.45 * len(boxes)), layout="constrained")
    panel = figure.subplots()
    look = {"medianprops": {"color": _INK}, "widths": 0.5}
    panel.bxp(boxes, orientation="horizontal", showfliers=False, **look)  # type: ignore[arg-type]
    for place, distances in enumerate(cohorts.values(), start=2):
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(distances))
        colours = np.where(distances > 1, _ACCENT, _FAINT)
        panel.scatter(distances, place + jitter, 8, colours, rasterized=True)
    panel.axvline(1, color=_ACCENT, linestyle=":")
    panel.set(xlabel="distance (orange: unfamiliar)", xlim=(0, None))
    panel.invert_yaxis()
    return figure


def _panels(titles: Sequence[str], x_label: str, y_label: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(_PANEL_INCHES * len(titles), _PANEL_INCHES), layout="constrained")
    panels = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for title, panel in zip(titles, panels, strict=True):
        panel.set(title=title, xlabel=x_label, box_aspect=1)
    panels[0].set_ylabel(y_label)
    return figure, panels


def _roc(scored: Scored) -> tuple[Floats, Floats]:
    grid, curves = np.linspace(0, 1, 201), []
    for target in scored.targets(None):
        scores, actual = scored.probabilities[:, target], scored.truth == target
        cuts = np.r_[np.inf, np.unique(scores)[::-1]]
        rates = [
            1 - np.sort(scores[side]).searchsorted(cuts) / side.sum() for side in (~actual, actual)
        ]
        curves.append(np.interp(grid, *rates))
    return np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]
