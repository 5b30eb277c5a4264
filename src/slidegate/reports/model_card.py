"""A model version's card, in Markdown. It travels with the model, so it names no patient."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from slidegate.cohorts.findings import Audit, Decision
from slidegate.evaluation.attempts import Attempt
from slidegate.evaluation.comparison import Scores, subgroups
from slidegate.evaluation.estimates import estimates, in_words
from slidegate.evaluation.predictions import truth_column
from slidegate.evaluation.verdict import RuleResult, Verdict
from slidegate.features.imports import Provenance
from slidegate.features.store import OK
from slidegate.study.rules import MIN_PATIENTS
from slidegate.study.schema import Study, stratum_column
from slidegate.study.scheme import UNKNOWN
from slidegate.study.variants import Variant

_METRICS = ["auroc", "balanced_accuracy", "sensitivity", "specificity", "brier"]
_MARKUP = re.compile(r"[\\`*_\[\]<>|&!#~$:@]")
_TABLES = "## Data"


@dataclass(frozen=True, eq=False)
class CardFacts:
    study: Study
    name: str
    """Of the variant."""
    variant: Variant
    imported: Provenance | None
    classifier: str
    data_version: str
    verdict: Verdict
    audit: Audit
    slides: pd.DataFrame
    """Every row of the labels, with the `status` of its bag."""
    learnt_from: pd.DataFrame
    """The slides that it was trained or tuned on."""
    scores: Mapping[str, Scores]
    models_scored: Mapping[str, int]
    earlier: Sequence[Attempt]


def model_card(facts: CardFacts) -> str:
    """Return the card: what the model reads, its verdict and those before, its data and results."""
    verdict, model, seed = facts.verdict, facts.variant.model.name, facts.variant.training.seed
    outcome = verdict.outcome.replace("_", " ")
    scored = (
        f"Models scored on the patients of {cohort} so far, with this one: {count}."
        for cohort, count in facts.models_scored.items()
    )
    parts = [
        f"# {_plain(facts.study.name)}",
        # MLflow's list of versions shows the start of this line.
        _plain(f"{outcome.capitalize()}: {model} ({facts.name}), seed {seed}, on {_reads(facts)}."),
        "**For research use, not for diagnosis.**",
        f"## Verdict: {outcome}",
        _list(map(_rule, verdict.rules)),
        *map(_plain, (*verdict.reasons, *verdict.notes, *scored)),
        "A pass needs a person's reason to be promoted, because:" * bool(verdict.holds),
        _list(verdict.holds),
        "## Slides used",
        _list(_use_of(cohort, facts) for cohort in facts.study.cohorts),
        f"Data version {facts.data_version}.",
        "## Left out or masked",
        _list(_exclusions(facts.audit.decisions, facts.audit)) or "Nothing.",
        "## Earlier attempts",
        "\n".join(_attempt(attempt, facts) for attempt in reversed(facts.earlier)) or "None.",
        _TABLES,
        "Internal patients whom it was trained or tuned on, and external ones who were scored.",
        _classes(facts),
    ]
    for name, cohort_scores in facts.scores.items():
        parts += [f"## {_plain(name)}", *_results(cohort_scores, facts.study.strata)]
    return "\n\n".join(filter(None, parts)) + "\n"


def top_of(card: str) -> str:
    """Return what a version's page shows. MLflow would run a table's columns together."""
    return card.partition(f"\n{_TABLES}\n")[0].partition("\n")[2].strip()


def _reads(facts: CardFacts) -> str:
    if facts.imported:
        return f"imported features of {facts.imported}"
    tiles, classifier = facts.variant.tiles, facts.classifier
    reads = f"{tiles.keep} tiles of {tiles.size} px at {' and '.join(map(str, tiles.mpp))} µm/px"
    finder = classifier if ":/" in classifier else "a classifier from a folder"
    found = f", as found by {finder}" * (tiles.keep == "tumour")
    if regions := facts.study.regions:
        found += ", within outlines" + f" of {' and '.join(regions.keep)}" * bool(regions.keep)
    return f"{facts.variant.encoder.name} features of {reads}{found}"


def _rule(result: RuleResult) -> str:
    found = (
        ""
        if result.estimate is None
        else f"estimate {result.estimate:.3f}, bound {result.bound_in_words}, "
    )
    outcome = result.outcome.replace("_", " ").capitalize()
    why = f": {result.reason}" * bool(result.reason)
    return f"{result.rule}: {found}{result.patients} patients. {outcome}{why}."


def _used(cohort: str, facts: CardFacts) -> pd.DataFrame:
    is_internal = facts.study.cohorts[cohort].role == "internal"
    slides = facts.learnt_from if is_internal else facts.slides[facts.slides["status"] == OK]
    return slides[slides["cohort"] == cohort]


def _use_of(cohort: str, facts: CardFacts) -> str:
    role, used = facts.study.cohorts[cohort].role, _used(cohort, facts)
    statuses = facts.slides.loc[facts.slides["cohort"] == cohort, "status"]
    use = "trained or tuned" if role == "internal" else "scored"
    text = (
        f"{cohort} ({role}): {use} on {len(used):,} of {len(statuses):,} slides, "
        f"from {used['patient_id'].nunique():,} patients."
    )
    if held_out := (statuses == OK).sum() - len(used):
        text += f" Held out to test it: {held_out:,}."
    lost = [f"{n:,} {status}" for status, n in statuses[statuses != OK].value_counts().items()]
    return text + f" Without features: {', '.join(lost)}." * bool(lost)


def _exclusions(decisions: Sequence[Decision], audit: Audit | None = None) -> list[str]:
    """The values that pick the rows may be ids, so only their columns are named."""
    lines = []
    for d in decisions:
        by = f" by {' and '.join(d.columns)}" * bool(d.columns)
        listed = f" of {audit.cohorts[d.cohort].rows_in_table:,}" if audit else ""
        lines.append(
            f"{d.cohort}: {d.action} {d.slides:,}{listed} slides, from {d.patients:,} patients, "
            f"chosen{by or ' all'}. {d.reason}"
        )
    return lines


def _attempt(attempt: Attempt, facts: CardFacts) -> str:
    study = f" of the study {attempt.study}" * (attempt.study != facts.study.name)
    head = (
        f"{attempt.day}, {attempt.candidate}{study} (model {attempt.model[:7]}): {attempt.outcome}."
    )
    details = []
    if verdict := attempt.verdict:
        details = [*map(_rule, verdict.rules), *verdict.reasons, *verdict.holds]
    if not study:  # What other people wrote as their reasons does not travel with this model.
        if attempt.exclusions != facts.audit.decisions:
            details += _exclusions(attempt.exclusions) or ["Nothing was left out or masked."]
        details += [f"Promoted with the reason: {attempt.accepted}"] * bool(attempt.accepted)
    return "\n".join(filter(None, [_list([head]), _list(details, indent="  ")]))


def _classes(facts: CardFacts) -> str:
    used = [_used(cohort, facts) for cohort in facts.study.cohorts]
    rows: list[list[object]] = [
        ["patients", *(slides["patient_id"].nunique() for slides in used)],
        ["slides", *map(len, used)],
    ]
    for task, spec in facts.study.labels.tasks.items():
        truths = [s.groupby("patient_id")[truth_column(task)].max() for s in used]
        rows += [
            [f"{task} {name or UNKNOWN}", *((truth == name).sum() for truth in truths)]
            for name in (*spec.classes, "")
        ]
    return _table(["", *facts.study.cohorts], rows)


def _list(items: Iterable[str], indent: str = "") -> str:
    return "\n".join(f"{indent}- {_plain(item)}" for item in items)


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
