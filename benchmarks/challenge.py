"""How often a candidate passes the champion when it is just past the margin, and when it is equal.

    python -m benchmarks.challenge [--cohorts N]

Both models' scores are normal, and correlated. Exits 1 if the first rate is over its target.
"""

import argparse
import sys
from itertools import product

import numpy as np
from scipy import special

from benchmarks.gate import JUST_UNDER, most_false_passes
from slidegate.evaluation.challenge import judge_difference
from slidegate.evaluation.metrics import Scored
from slidegate.study.rules import Rule

SIZES = [(10, 10), (20, 100), (80, 80), (300, 300)]
CORRELATIONS = (0.7, 0.95)
CHAMPIONS = (0.85, 0.97)


def pass_rate(metric: str, values: tuple, size: tuple, correlation: float, cohorts: int) -> float:
    rule = Rule(cohort="external", task="task", metric=metric, at_least=0.5)
    random, truth = np.random.default_rng(0), np.repeat([1, 0], size)
    normal = special.ndtri(values)
    # Both sensitivities hold at the champion's specificity, which equals its sensitivity.
    signals = normal * np.sqrt(2) if metric == "auroc" else normal + normal[1]
    covariance, passes = [[1, correlation], [correlation, 1]], 0
    for _ in range(cohorts):
        noise = random.multivariate_normal([0, 0], covariance, len(truth)).T
        chances = special.expit(np.outer(signals, truth - 0.5) + noise)
        pair = [Scored(truth, np.stack([1 - p, p], 1), (p > 0.5).astype(int)) for p in chances]
        passes += judge_difference(rule, *pair, ["a", "b"], version=1).outcome == "pass"
    return passes / cohorts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=300)
    cohorts, worst = parser.parse_args().cohorts, 0.0
    print("| metric | champion | correlation |", " | ".join(f"{a}:{b}" for a, b in SIZES), "|")
    print("| --- " * (3 + len(SIZES)) + "|")
    for metric, value, correlation in product(("auroc", "sensitivity"), CHAMPIONS, CORRELATIONS):
        rates = [
            [
                pass_rate(metric, (value - gap, value), size, correlation, cohorts)
                for gap in (0.05 + JUST_UNDER, 0)
            ]
            for size in SIZES
        ]
        worst = max(worst, *(false for false, _ in rates))
        cells = " | ".join(f"{100 * false:.1f} / {100 * true:.0f}" for false, true in rates)
        print(f"| {metric} | {value} | {correlation} | {cells} |", flush=True)
    sys.exit(int(worst > most_false_passes(cohorts)))


if __name__ == "__main__":
    main()
