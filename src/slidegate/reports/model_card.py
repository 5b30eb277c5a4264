"""A model version's card, in Markdown. It travels with the model, so it names no patient."""

import re
from collections.abc import Iterable, Mapping, Sequence

from slidegate.cohorts.findings import CohortCounts
from slidegate.evaluation.comparison import Scores, subgroups
from slidegate.evaluation.estimates import estimates, in_words
from slidegate.evaluation.verdict import Verdict
from slidegate.study.rules import MIN_PATIENTS
from slidegate.study.schema import Study, Variant, stratum_column

_METRICS = ["auroc", "balanced_accuracy", "sensitivity", "specificity", "brier"]
_MARKUP = re.compile(r"[\\`*_\[\]<>|&!#~$:@]")


def model_card(
    study: Study,
    variant: Variant,
    *,
    verdict: Verdict,
    data_version: str,
    cohorts: Mapping[str, CohortCounts],
    scores: Mapping[str, Scores],
    models_scored: Mapping[str, int],
    classifier: str,
) -> str:
    """Return the card: what the model reads, its verdict, its data and its results."""
    tiles = variant.tiles
    reads = f"{tiles.keep} tiles of {tiles.size} px at {' and '.join(map(str, tiles.mpp))} µm/px"
    reads = f"{variant.encoder.name} features of {reads}"
    if study.imports_features:
        reads = "imported features"
    if tiles.keep == "tumour":
        reads += (
            f", as found by {classifier if ':/' in classifier else 'a classifier from a folder'}"
        )
    parts = [
        f"# {_plain(study.name)}",
        "**For research use, not for diagnosis.**",
        _plain(f"{variant.model.name} on {reads}. Data version {data_version}."),
        f"## Verdict: {verdict.outcome.replace('_', ' ')}",
        *_verdict(verdict),
        *(
            _plain(f"Models scored on {cohort} so far, with this one: {count}.")
            for cohort, count in models_scored.items()
        ),
        "## Data",
        _cohorts(cohorts),
    ]
    for name, cohort_scores in scores.items():
        parts += [f"## {_plain(name)}", *_results(cohort_scores, study.strata)]
    return "\n\n".join(parts) + "\n"


def _verdict(verdict: Verdict) -> list[str]:
    rows = [
        [r.rule, _number(r.estimate), _number(r.bound), r.patients, r.outcome, r.reason]
        for r in verdict.rules
    ]
    table = _table(["rule", "estimate", "95% bound", "patients", "outcome", "reason"], rows)
    failed = [
        f"Of {cohort.slides} slides of {name}, {sum(cohort.failed.values())} were not scored."
        for name, cohort in verdict.cohorts.items()
        if cohort.failed
    ]
    return [table] * bool(rows) + [_plain(s) for s in (*verdict.reasons, *verdict.notes, *failed)]


def _cohorts(cohorts: Mapping[str, CohortCounts]) -> str:
    counts = list(cohorts.values())
    rows: list[list[object]] = [
        ["role", *(cohort.role for cohort in counts)],
        ["patients", *(cohort.patients for cohort in counts)],
        ["slides", *(cohort.slides_found for cohort in counts)],
    ]
    for task, classes in counts[0].classes.items():
        rows += [[f"{task} {c}", *(cohort.classes[task][c] for cohort in counts)] for c in classes]
    return _table(["", *cohorts], rows)


def _results(scores: Scores, strata: Sequence[str]) -> list[str]:
    table = estimates(scores.patients, scores.decider)
    overall = table[table["class"] == ""].to_dict("records")
    cells = {(row["output"], row["metric"]): in_words(row) for row in overall}
    rows = [[name, *(cells[task, name] for task in scores.tasks)] for name in _METRICS]
    parts = [
        f"{len(scores.patients)} patients, with 95% intervals.",
        _table(["", *scores.tasks], rows),
    ]
    for name in (name for name in strata if scores.slides[stratum_column(name)].any()):
        # A smaller group says nothing, and could be one person.
        groups = [group for group in subgroups(scores, name) if group[1] >= MIN_PATIENTS]
        rows = [[value, str(size), *map(str, aurocs.values())] for value, size, aurocs in groups]
        parts += [_table([f"AUROC by {name}", "patients", *scores.tasks], rows)] * bool(rows)
    return parts


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(_plain, headers), ["---"] * len(headers), *(map(_plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(text: object) -> str:
    """Escape Markdown in users' text. An underscore inside a word is no markup, and is left."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])|\\:(?= )", lambda found: found[0][1], escaped)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
