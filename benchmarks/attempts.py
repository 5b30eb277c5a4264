"""How often one of ten tries passes, when every model is just under the floor.

    python -m benchmarks.attempts [--cohorts N]

The ten models' estimates are correlated at 0.8. Exits 1 if the rate is over its target.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import special

from benchmarks.gate import JUST_UNDER
from slidegate.evaluation.gate import alpha_of, judge_rule
from slidegate.evaluation.metrics import Scored
from slidegate.study.rules import Rule

TRIES, CORRELATION, FLOOR, MOST_FALSE_PASSES = 10, 0.8, 0.8, 0.08
SIZES = [(20, 20), (100, 100), (500, 500), (35, 185)]


def tries(metric: str, size: tuple[int, int], random: np.random.Generator) -> Iterator[Scored]:
    """Yield one cohort as each model scores it."""
    truth = np.repeat([1, 0], size)
    signal = special.ndtri(FLOOR - JUST_UNDER) * (np.sqrt(2) if metric == "auroc" else 2)
    shared = random.normal(size=len(truth))
    for _ in range(TRIES):
        # Two models then give the same score to this share of the patients, whatever the metric.
        is_shared = random.random(len(truth)) < np.sqrt(CORRELATION)
        noise = np.where(is_shared, shared, random.normal(size=len(truth)))
        chance = special.expit(signal * (truth - 0.5) + noise)
        yield Scored(truth, np.stack([1 - chance, chance], 1), (chance > 0.5).astype(int))


def false_passes(metric: str, size: tuple[int, int], cohorts: int) -> tuple[float, float]:
    """The share of cohorts with a pass: under the gate's rule, and if every try were a first."""
    rule = Rule(cohort="external", task="task", metric=metric, at_least=FLOOR)
    random, counted, uncounted = np.random.default_rng(0), 0, 0

    def passes(scored: Scored, attempt: int) -> bool:
        return judge_rule(rule, scored, ["a", "b"], alpha_of(attempt)).outcome == "pass"

    for _ in range(cohorts):
        lucky = [(s, k) for k, s in enumerate(tries(metric, size, random), 1) if passes(s, 1)]
        counted += any(passes(*each) for each in lucky)
        uncounted += bool(lucky)
    return counted / cohorts, uncounted / cohorts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=2000)
    cohorts, metrics = parser.parse_args().cohorts, ("auroc", "sensitivity")
    rates = {case: false_passes(*case, cohorts) for case in product(metrics, SIZES)}
    print("| metric |", " | ".join(f"{a}:{b}" for a, b in SIZES), "|")
    print("| --- " * (1 + len(SIZES)) + "|")
    for metric in metrics:
        cells = (" / ".join(f"{100 * rate:.1f}" for rate in rates[metric, size]) for size in SIZES)
        print(f"| {metric} |", " | ".join(cells), "|")
    sys.exit(int(max(counted for counted, _ in rates.values()) > MOST_FALSE_PASSES))


if __name__ == "__main__":
    main()
