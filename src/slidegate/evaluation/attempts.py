"""The record of an attempt at the gate. It belongs to the patients, whatever they are called."""

import json
from datetime import datetime
from functools import cached_property

import pandas as pd

from slidegate.cohorts.audit_files import UNREAD
from slidegate.cohorts.findings import Decision
from slidegate.cohorts.ids import person_keys
from slidegate.evaluation.verdict import Verdict
from slidegate.features.store import MISSING, OK
from slidegate.study.base import Section
from slidegate.study.rules import Rule

Prediction = dict[str, float | str]
"""A patient's class in each task and their probabilities, under the headers of predictions.csv."""


class Patient(Section):
    """An external patient, as they were at one attempt."""

    id: str
    cohort: str
    files: list[str]
    """The checksum of each of their slides."""
    outlines: list[str] = []
    """A key for the area within which each of their slides was tiled, if it had outlines."""
    scored: int
    """How many of their slides had features."""
    labels: dict[str, str]
    """Their known truths and strata, under the headers of predictions.csv."""


class Attempt(Section):
    """A candidate that was scored on external patients, and all that its verdict rested on."""

    format_version: int = 1
    id: str
    study: str
    run_id: str
    candidate: str
    model: str
    """The key of the candidate's model."""
    scored: list[str]
    """The keys of all models that were scored with it."""
    rules: list[Rule]
    max_failed_share: float
    exclusions: list[Decision]
    patients: list[Patient]
    verdict: Verdict | None = None
    """None while the candidate has only been compared."""
    predictions: dict[str, str] = {}
    """By model key: the candidate's, and those of the version that it met. They stay JSON text
    until they are asked for, which few ever are."""
    accepted: str = ""
    """The reason with which a person promoted this pass."""

    @property
    def day(self) -> str:
        return f"{self.id[:4]}-{self.id[4:6]}-{self.id[6:8]}"

    @property
    def outcome(self) -> str:
        if self.verdict is None:
            return "compared, not judged"
        if self.verdict.outcome == "pass" and not self.stands_as_a_pass:
            return "a pass that waited for a reason"
        return self.verdict.outcome.replace("_", " ")

    @property
    def lost_to_champion(self) -> bool:
        duels = self.verdict.rules[len(self.rules) :] if self.verdict else []
        return any(duel.outcome != "pass" for duel in duels)

    @property
    def stands_as_a_pass(self) -> bool:
        """A pass that waits for a reason settles nothing until it has one."""
        if self.verdict is None or self.verdict.outcome != "pass":
            return False
        return bool(self.accepted) or not self.verdict.holds

    def predictions_by(self, model: str | None) -> dict[str, Prediction]:
        """Return what this model said, by patient id."""
        return dict(json.loads(self.predictions.get(model or "", "{}")))

    def counterparts(self, other: "Attempt") -> list[tuple[Patient, Patient]]:
        """Pair each of the other's patients with ours, found by a slide's bytes or else by id."""
        pairs = []
        for patient, names in zip(other.patients, other._names, strict=True):
            if ours := next((self._by_name[name] for name in names if name in self._by_name), None):
                pairs.append((patient, ours))
        return pairs

    @cached_property
    def _names(self) -> list[list[str]]:
        people = person_keys(pd.Series([patient.id for patient in self.patients], dtype=str))
        return [
            [*(f"file {f}" for f in patient.files if f and not f.startswith(UNREAD)), person]
            for patient, person in zip(self.patients, people, strict=True)
        ]

    @cached_property
    def _by_name(self) -> dict[str, Patient]:
        named = zip(self.patients, self._names, strict=True)
        return {name: patient for patient, names in named for name in names}


def attempt_id(time: datetime, unique: str) -> str:
    """Ids sort by their time, which is in UTC."""
    return f"{time:%Y%m%dT%H%M%S.%f}Z-{unique[:6]}"


def predictions_of(patients: pd.DataFrame) -> str:
    """`patients` has a model's classes and probabilities, by patient id."""
    rows = patients.to_dict("index").items()
    return json.dumps({name: {k: v for k, v in row.items() if pd.notna(v)} for name, row in rows})


def patients_of(slides: pd.DataFrame) -> list[Patient]:
    """`slides` has ids, truths, strata, `status` and, if known, `slide_checksum` and `outline`."""
    headers = list(slides.filter(regex="^(true_|stratum_)"))
    rows: dict[tuple[str, str], list[dict[str, str]]] = {}
    for row in slides.to_dict("records"):
        rows.setdefault((row["cohort"], row["patient_id"]), []).append(row)
    return [
        Patient(
            id=name,
            cohort=cohort,
            files=sorted(row["slide_checksum"] for row in own if row["status"] != MISSING),
            outlines=sorted(filter(None, (row.get("outline", "") for row in own))),
            scored=sum(row["status"] == OK for row in own),
            labels={
                h: known for h in headers if (known := "/".join(sorted({r[h] for r in own} - {""})))
            },
        )
        for (cohort, name), own in rows.items()
    ]
