"""An entry of `gate:`."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from slidegate.study.base import Name, Section

GateMetric = Literal[
    "auroc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "brier"
]
MIN_PATIENTS = 5
"""The fewest patients that a rule needs in each class that it measures."""
_FLATTERING = "a constant answer scores well on it when one class dominates"
_REFUSED = {
    "micro_auroc": _FLATTERING,
    "micro_f1": _FLATTERING,
    "weighted_sensitivity": _FLATTERING,
    "weighted_specificity": _FLATTERING,
    "calibration_error": "it has no valid confidence bound; use 'brier'",
}


def too_few(patients: int) -> str:
    """Return why a rule's smallest class of this many patients is no evidence, or ""."""
    reason = f"a class that it needs has {patients} of the {MIN_PATIENTS} patients required"
    return reason if patients < MIN_PATIENTS else ""


class Rule(Section):
    """A limit that one metric of one task must meet on an external cohort."""

    cohort: Name
    """The external cohort on which the rule is checked."""
    task: Name
    """The task that the rule measures. It must be one that the model learns."""
    metric: GateMetric
    """The metric to check. It is computed per patient, from the mean probabilities of their
    slides."""
    class_name: str | None = Field(None, alias="class")
    """The class to measure against all the others. Default: the second of two classes, or the mean
    over three or more."""
    within: str | None = None
    """For AUROC: a table column. Only patients who share a value in it are compared."""
    at_least: float | None = Field(None, ge=0, le=1)
    """The lowest value that passes. Every metric but `brier` needs it."""
    at_most: float | None = Field(None, ge=0, le=1)
    """The highest value that passes. Only `brier` takes it, since lower is better there."""
    margin: float = Field(0.05, gt=0, le=1)
    """How much worse than the champion, the model now in use, a new model may be. The patients must
    rule out a larger drop."""

    @property
    def subject(self) -> str:
        """What the rule measures, in words."""
        words = " ".join(filter(None, [self.task, self.class_name, self.metric]))
        return f"{self.cohort}: {words}" + (f" within {self.within}" if self.within else "")

    def allows(self, value: float) -> bool:
        """Return whether a value of the metric meets the limit."""
        if self.at_least is not None:
            return value >= self.at_least
        return self.at_most is not None and value <= self.at_most

    def target(self, classes: Sequence[str]) -> str | None:
        """Return the class that is measured against the rest, or None for a mean over all."""
        return self.class_name or (classes[1] if len(classes) == 2 else None)

    def needed(self, classes: Sequence[str]) -> list[str]:
        """Return the classes whose patients enter the metric."""
        if (target := self.target(classes)) and self.metric in {"sensitivity", "specificity"}:
            return [name for name in classes if (name == target) == (self.metric == "sensitivity")]
        return list(classes)

    def is_as_strict_as(self, other: "Rule", classes: Sequence[str]) -> bool:
        """Return whether it measures the same, whatever the cohort is called, and asks no less."""
        measure = {"task", "metric", "within"}
        limit = self.at_most if self.at_least is None else self.at_least
        same = self.model_dump(include=measure) == other.model_dump(include=measure)
        same &= self.target(classes) == other.target(classes)
        return same and limit is not None and other.allows(limit) and self.margin <= other.margin

    def support(self, patients: dict[str, int]) -> int:
        """Return the size of the smallest group that the metric needs, given each class's size."""
        target = self.target(list(patients))
        if target is None or self.metric in {"accuracy", "balanced_accuracy", "brier"}:
            return min(patients.values())
        in_class, rest = patients[target], sum(patients.values()) - patients[target]
        return {"sensitivity": in_class, "specificity": rest}.get(self.metric, min(in_class, rest))

    def __str__(self) -> str:
        limit = f"≤ {self.at_most:g}" if self.at_least is None else f"≥ {self.at_least:g}"
        return f"{self.subject} {limit}"

    @model_validator(mode="before")
    @classmethod
    def _refuse_misleading_metrics(cls, data: Any) -> Any:
        if isinstance(data, dict) and (reason := _REFUSED.get(str(data.get("metric")))):
            raise ValueError(f"'{data['metric']}' is reported but cannot gate: {reason}")
        return data

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        wanted, other = ("at_most", "at_least")[:: 1 if self.metric == "brier" else -1]
        if getattr(self, wanted) is None or getattr(self, other) is not None:
            raise ValueError(f"a rule on {self.metric} needs '{wanted}', and no '{other}'")
        if self.within and self.metric != "auroc":
            raise ValueError("'within' applies to auroc only")
        if self.class_name and self.metric in {"accuracy", "balanced_accuracy", "brier"}:
            raise ValueError(f"{self.metric} covers all classes: remove 'class'")
        return self
