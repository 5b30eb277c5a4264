"""The attempts that release 0.1.0 made. It kept no record, but a sweep's files hold enough."""

import io
import json
import re
from typing import Any

import pandas as pd

from slidegate.backends.mlflow.store import Store
from slidegate.backends.mlflow.tracked import MODEL_KEY, Run
from slidegate.evaluation.attempts import Attempt, patients_of, predictions_of
from slidegate.features.store import MISSING
from slidegate.steps.sweep.scores import HELD_OUT
from slidegate.study.rules import Rule

_RULE = re.compile(
    r"(?P<cohort>\S+): (?P<task>\S+) (?:(?P<class>\S+) )??(?P<metric>\w+)"
    r"(?: within (?P<within>.+))? (?:≥ (?P<at_least>\S+)|≤ (?P<at_most>\S+))"
)


def scored_by_first_release(run: Run) -> list[str]:
    """Return the keys of the models that it scored on external cohorts in this sweep."""
    listed = (keys for tag, keys in run.tags.items() if tag.startswith("scored_on."))
    return next(listed, "").split() if "compared" in run.tags else []


def rebuilt_attempt(name: str, run: Run, store: Store) -> Attempt:
    """Return the sweep's last attempt. It lacks the exclusions, and the slides' checksums."""
    study, model = json.loads(store.text_of(run.id, "params.json")), run.tags[MODEL_KEY]
    text = store.text_of(run.id, "patients.csv")
    table = pd.read_csv(io.StringIO(text), dtype=str, na_filter=False)
    table = table[(table["variant"] == run.tags["candidate"]) & (table["cohort"] != HELD_OUT)]
    tasks = {task: spec for task, spec in study["labels"]["tasks"].items() if task in table}
    chances = [f"{task}_{c}" for task, spec in tasks.items() for c in spec["classes"]]
    answers = table.set_index("patient_id")[[*tasks, *chances]].replace("", None)
    verdict = json.loads(store.text_of(run.id, "verdict.json") or "{}").get("verdict")
    return Attempt(
        id=name,
        study=run.experiment,
        run_id=run.id,
        candidate=run.tags["candidate"],
        model=model,
        scored=scored_by_first_release(run),
        rules=_rules_of(verdict["rules"]) if verdict else study["gate"],
        max_failed_share=study["evaluation"]["max_failed_share"],
        exclusions=[],
        patients=patients_of(table.assign(status=MISSING)),
        verdict=verdict,
        predictions={model: predictions_of(answers.astype(dict.fromkeys(chances, float)))},
    )


def _rules_of(results: list[dict[str, Any]]) -> list[Rule]:
    """A sweep's settings are those of its first run. Only the verdict says which rules it met."""
    duels = (result["rule"].partition(", gain on the champion ≥ −") for result in results)
    margins = {subject: margin for subject, _, margin in duels if margin}
    found = (
        _RULE.fullmatch(result["rule"]) for result in results if "gain on" not in result["rule"]
    )
    rules = [Rule.model_validate(match.groupdict()) for match in found if match]
    # Without a champion the margin had no effect, so any later one is no looser.
    return [r.model_copy(update={"margin": float(margins.get(r.subject, 1))}) for r in rules]
