"""Writes the comparison: one self-contained page, and its tables and figures as files."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import pandas as pd

from slidegate.cohorts.tables import export_csv
from slidegate.evaluation import estimates
from slidegate.evaluation.comparison import Scores, all_metrics, subgroups
from slidegate.evaluation.standings import Standing
from slidegate.reports import figures
from slidegate.reports.pages import render
from slidegate.runtime.files import write_text
from slidegate.study.schema import stratum_column
from slidegate.study.variants import FULL

_MAIN_METRICS = [
    "auroc",
    "balanced_accuracy",
    "accuracy",
    "sensitivity",
    "specificity",
    "f1",
    "brier",
    "calibration_error",
]
_PAPER_METRICS = {
    False: ["accuracy", "sensitivity", "specificity", "auroc", "f1"],
    True: ["accuracy", "weighted_sensitivity", "weighted_specificity", "micro_auroc", "micro_f1"],
}


@dataclass(frozen=True)
class CohortComparison:
    """Every variant's predictions for one cohort, and how each did."""

    name: str
    variants: Mapping[str, Scores]
    standings: Sequence[Standing]


def write_comparison(
    folder: Path,
    cohorts: Sequence[CohortComparison],
    *,
    candidate: str,
    strata: Sequence[str],
    overview: Mapping[str, pd.DataFrame],
    **heading: object,
) -> None:
    """Write the report. `overview` holds the tables that describe the cohorts, by title."""
    sections = write_sections(folder, cohorts, candidate, strata)
    page = render(
        "comparison.html", sections=sections, candidate=candidate, overview=overview, **heading
    )
    write_text(folder / "report.html", page)


def write_sections(
    folder: Path, cohorts: Sequence[CohortComparison], candidate: str, strata: Sequence[str]
) -> list[dict[str, object]]:
    """Write each cohort's tables and figures as files, and return them for a page."""
    sections: list[dict[str, object]] = []
    metrics = {}
    for cohort in cohorts:
        scores = cohort.variants[candidate]
        known = [name for name in strata if scores.slides[stratum_column(name)].any()]
        tables = {name: all_metrics(variant, known) for name, variant in cohort.variants.items()}
        metrics[cohort.name] = pd.concat(tables, names=["variant"]).reset_index("variant")
        main, more = _tables(cohort, metrics[cohort.name], candidate, known)
        stem = cohort.name.replace(" ", "-")
        for key, (_, table) in (main | more).items():
            export_csv(table, folder / "tables" / f"{stem}-{key}.csv")
            write_text(
                folder / "tables" / f"{stem}-{key}.tex", table.to_latex(index=False, escape=True)
            )
        with mpl.rc_context(figures.STYLE):
            drawn = _figures(cohort, candidate)
        for key, (_, svg) in drawn.items():
            write_text(folder / "figures" / f"{stem}-{key}.svg", svg)
        pictures = [(title, inlined(svg)) for title, svg in drawn.values()]
        sections.append(
            {
                "name": cohort.name,
                "patients": len(scores.patients),
                "summary": in_words(cohort.standings),
                "main": main.values(),
                "more": more.values(),
                "figures": pictures,
            }
        )
    if cohorts:
        export_csv(
            pd.concat(metrics, names=["cohort"]).reset_index("cohort"), folder / "metrics.csv"
        )
        patients = {(c.name, name): s.patients for c in cohorts for name, s in c.variants.items()}
        table = pd.concat(patients, names=["cohort", "variant"]).reset_index(["cohort", "variant"])
        export_csv(table, folder / "patients.csv")
    return sections


def inlined(svg: str) -> str:
    """Encode a figure in base 64, to be placed inside a page."""
    return base64.b64encode(svg.encode()).decode()


def in_words(standings: Sequence[Standing]) -> list[str]:
    """Return sentences that say which variants did better or worse than the full model."""
    groups: dict[str, list[str]] = {}
    for row in standings:
        groups.setdefault(row.conclusion, []).append(row.variant)
    openings = {
        "better": f"Better than {FULL}, beyond noise",
        "worse": f"Worse than {FULL}, beyond noise",
        "within noise": f"Within noise of {FULL}: these patients cannot tell them apart",
        "cannot be compared": "Cannot be compared, since no AUROC is defined",
    }
    return [
        f"{opening}: {', '.join(groups[key])}."
        for key, opening in openings.items()
        if key in groups
    ]


def _tables(
    cohort: CohortComparison, metrics: pd.DataFrame, candidate: str, strata: Sequence[str]
) -> tuple[dict[str, tuple[str, pd.DataFrame]], dict[str, tuple[str, pd.DataFrame]]]:
    """Return the main tables and the further ones: a file name for each title and table."""
    scores = cohort.variants[candidate]
    metrics = metrics.assign(text=[estimates.in_words(row) for row in metrics.to_dict("records")])
    overall = metrics[(metrics["class"] == "") & (metrics["within"] == "")]
    of_candidate = overall[(overall["variant"] == candidate) & (overall["level"] == "patient")]
    main = {
        "auroc": ("AUROC per patient, with 95% intervals", _standings_table(cohort.standings)),
        "candidate": (
            f"{candidate}, per patient",
            _pivot(of_candidate, "metric", "output", "text", _MAIN_METRICS),
        ),
    }
    if folds := [
        {"variant": row.variant, "task": task, **{name: str(s) for name, s in spreads.items()}}
        for row in cohort.standings
        for task, spreads in row.over_folds.items()
    ]:
        main["folds"] = ("Over the folds: mean ± standard deviation", pd.DataFrame(folds))
    more = {}
    for name in strata:
        within = metrics[(metrics["within"] == name) & metrics["output"].isin(scores.tasks)]
        title = f"AUROC among patients of the same {name}"
        more[f"within-{_safe(name)}"] = (title, _pivot(within, "variant", "output", "text"))
        rows = [
            {name: value, "patients": n, **{t: str(e) for t, e in a.items()}}
            for value, n, a in subgroups(scores, name)
        ]
        more[f"by-{_safe(name)}"] = (f"AUROC of {candidate} by {name}", pd.DataFrame(rows))
    for task in scores.tasks:
        rows = overall[(overall["level"] == "slide") & (overall["output"] == task)]
        names = _PAPER_METRICS[len(scores.decider.scheme.tasks[task].classes) > 2]
        table = _pivot(rows, "metric", "variant", "text", names).set_index("metric").T
        more[f"paper-{task}"] = (
            f"{task} per slide, with the M3C2 paper's metrics",
            table.reset_index(),
        )
    return main, more


def _standings_table(standings: Sequence[Standing]) -> pd.DataFrame:
    rows = []
    for row in standings:
        cells: dict[str, object] = {"variant": row.variant}
        if len(standings) > 1:
            p_value = "" if row.p_value is None else f"{row.p_value:.2g}"
            cells |= {
                f"minus {FULL}": row.difference or "",
                "p (Holm)": p_value,
                "reading": row.conclusion,
            }
        cells |= {"mean": row.mean_auroc, **row.auroc}
        rows.append({name: str(cell) for name, cell in cells.items()})
    return pd.DataFrame(rows).fillna("")


def _figures(cohort: CohortComparison, candidate: str) -> dict[str, tuple[str, str]]:
    scores, drawn = cohort.variants[candidate], {}
    if len(cohort.variants) > 1:
        drawn["forest"] = (
            "Paired differences, with uncorrected 95% intervals",
            figures.forest_plot(cohort.standings, FULL),
        )
    drawn |= {
        "roc": (
            "ROC curves" + "; other variants in grey" * (len(cohort.variants) > 1),
            figures.roc_curves(cohort.variants, next(iter(cohort.variants)), candidate),
        ),
        "confusion": (
            f"Patients by true and predicted class, for {candidate}",
            figures.confusion_matrices(scores),
        ),
        "calibration": (f"Calibration of {candidate}", figures.calibration_curves(scores)),
    }
    return {key: (title, figures.to_svg(figure)) for key, (title, figure) in drawn.items()}


def _pivot(
    table: pd.DataFrame, rows: str, columns: str, cells: str, order: Sequence[str] | None = None
) -> pd.DataFrame:
    wide = table.pivot(index=rows, columns=columns, values=cells)
    return wide.loc[order or table[rows].unique(), table[columns].unique()].fillna("").reset_index()


def _safe(name: str) -> str:
    return "".join(letter if letter.isalnum() else "-" for letter in name)
