"""How often a rule passes a model that is just under its floor, and one that is well above it.

    python -m benchmarks.gate [--cohorts N] [METRIC...]

A slide's evidence is normal around its patient's, and its probabilities are linear in it, so the
model's true metric has a closed form. Exits 1 if a rate misses its target.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, special

from slidegate.evaluation.gate import judge_rule
from slidegate.evaluation.metrics import Floats, Scored
from slidegate.evaluation.predictions import Decider, per_patient
from slidegate.study.rules import Rule
from slidegate.study.scheme import Scheme

# Each has the rule's metric, the number of classes, the rule's `within` and the floors tried.
METRICS = {
    "auroc": ("auroc", 2, None, (0.7, 0.8, 0.9)),
    "macro_auroc": ("auroc", 3, None, (0.7, 0.8, 0.9)),
    "auroc_within": ("auroc", 2, "hospital", (0.7, 0.8, 0.9)),
    "sensitivity": ("sensitivity", 2, None, (0.7, 0.8)),
    "balanced_accuracy": ("balanced_accuracy", 2, None, (0.7, 0.8)),
}
SIZES = [(5, 5), (10, 10), (20, 20), (100, 100), (500, 500), (5, 100), (20, 200)]
SPREADS = (1, 3)
JUST_UNDER = 0.001
LEAST_POWER = 0.85

_SLIDES = np.arange(1, 5)
_CORRELATION = 0.6
_MEAN_VARIANCES = _CORRELATION + (1 - _CORRELATION) / _SLIDES
_PATIENTS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Case:
    metric: str
    rare: int
    """Patients in the last class."""
    common: int
    """Patients in each other class."""
    spread: float = 1
    """The last class's standard deviation, as a multiple of the others'."""

    @property
    def classes(self) -> list[str]:
        return list("abc"[: METRICS[self.metric][1]])

    @property
    def sizes(self) -> list[int]:
        return [self.common] * (len(self.classes) - 1) + [self.rare]

    @property
    def spreads(self) -> Floats:
        return np.array([1.0] * (len(self.classes) - 1) + [self.spread])

    def rule(self, floor: float) -> Rule:
        name, _, within, _ = METRICS[self.metric]
        return Rule(cohort="external", task="task", metric=name, within=within, at_least=floor)

    def true_value(self, signal: float) -> float:
        """The metric on endless patients, whose own class's evidence is `signal` higher."""
        variances = np.outer(self.spreads**2, _MEAN_VARIANCES)
        if METRICS[self.metric][0] != "auroc":
            recalls = special.ndtr(signal / np.sqrt(2 * variances)).mean(axis=1)
            return float(recalls[-1] if self.metric == "sensitivity" else recalls.mean())
        count = len(self.classes)
        summed = np.add.outer(variances, variances) * (1 - 1 / count)
        pairwise = special.ndtr(signal / np.sqrt(summed)).mean(axis=(1, 3))
        rest = (1 - np.eye(count)) * self.sizes
        return float(np.average(pairwise, axis=1, weights=rest).mean())

    def cohorts(self, value: float, count: int, seed: int = 0) -> Iterator[Scored]:
        """Yield the patients of `count` cohorts, as scored by a model whose metric is `value`."""
        random, size = np.random.default_rng(seed), sum(self.sizes)
        signal = optimize.brentq(lambda signal: self.true_value(signal) - value, 0, 30)
        scheme = Scheme.model_validate({"tasks": {"task": {"classes": self.classes}}})
        decider = Decider(scheme=scheme, thresholds={"task": [1.0] * len(self.classes)})
        at_once = max(_PATIENTS_AT_ONCE // size, 1)
        for start in range(0, count, at_once):
            slides = self._slides(signal, min(at_once, count - start), decider, random)
            every = decider.scored(per_patient(slides, decider), "task", METRICS[self.metric][2])
            for rows in np.arange(len(every.truth)).reshape(-1, size):
                strata = None if every.strata is None else every.strata[rows]
                yield Scored(
                    every.truth[rows], every.probabilities[rows], every.predicted[rows], strata
                )

    def pass_rate(self, value: float, floor: float, cohorts: int) -> float:
        rule = self.rule(floor)
        results = [judge_rule(rule, s, self.classes) for s in self.cohorts(value, cohorts)]
        return sum(result.outcome == "pass" for result in results) / cohorts

    def _slides(
        self, signal: float, cohorts: int, decider: Decider, random: np.random.Generator
    ) -> pd.DataFrame:
        count = len(self.classes)
        truth = np.tile(np.repeat(range(count), self.sizes), cohorts)
        owner = np.repeat(np.arange(len(truth)), random.choice(_SLIDES, len(truth)))
        noise = np.sqrt(_CORRELATION) * random.normal(size=(len(truth), count))[owner]
        noise += np.sqrt(1 - _CORRELATION) * random.normal(size=noise.shape)
        evidence = signal * np.eye(count)[truth[owner]] + self.spreads[truth[owner], None] * noise
        table = pd.DataFrame(
            {"patient_id": owner, "true_task": pd.Index(self.classes)[truth[owner]]}
        )
        if METRICS[self.metric][2]:
            # A shortcut: the hospitals that see more of the last class also score higher for it.
            hospital = random.binomial(2, np.where(truth == count - 1, 0.65, 0.35))[owner]
            evidence[:, -1] += 3 * hospital
            table["stratum_hospital"] = pd.Index(["x", "y", "z"])[hospital]
        centred = evidence - evidence.mean(axis=1, keepdims=True)
        table[decider.columns("task")] = 1 / count + centred / 100
        return table


def most_false_passes(cohorts: int) -> float:
    """5%, and three standard errors of a simulation of this size."""
    return 0.05 + 3 * float(np.sqrt(0.05 * 0.95 / cohorts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", nargs="*", default=list(METRICS), metavar="METRIC")
    parser.add_argument("--cohorts", type=int, default=1000)
    arguments = parser.parse_args()
    cohorts, missed = arguments.cohorts, False

    print("| metric | floor |", " | ".join(f"{rare}:{common}" for rare, common in SIZES), "|")
    print("| --- " * (2 + len(SIZES)) + "|")
    for name in arguments.metrics:
        for floor in METRICS[name][3]:
            rates = np.reshape(
                [
                    Case(name, *size, spread).pass_rate(floor - JUST_UNDER, floor, cohorts)
                    for size, spread in product(SIZES, SPREADS)
                ],
                (len(SIZES), -1),
            )
            missed |= bool(rates.max() > most_false_passes(cohorts))
            cells = (" / ".join(f"{100 * rate:.1f}" for rate in cell) for cell in rates)
            print(f"| {name} | {floor:.2f} |", " | ".join(cells), "|", flush=True)

    sizes = (20, 50, 100)
    print("\n| 0.80 against a floor of 0.70 |", " | ".join(f"{n}:{n}" for n in sizes), "|")
    print("| --- " * (1 + len(sizes)) + "|")
    for name in arguments.metrics:
        powers = [Case(name, n, n).pass_rate(0.8, 0.7, cohorts) for n in sizes]
        missed |= name == "auroc" and powers[-1] < LEAST_POWER
        print(f"| {name} |", " | ".join(f"{100 * power:.0f}" for power in powers), "|", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
