"""Whether probabilities on new bags match the prevalence, whatever the batch size.

    python -m benchmarks.calibration [--bags N] [--model NAME]

A positive bag has a few instances that are shifted a little. Each cell is the mean of five seeds.
"""

import argparse
import sys
from itertools import product

import numpy as np

from slidegate.api import fit_bags

BATCH_SIZES, PREVALENCES, SEEDS = (1, 4, 16), (0.1, 0.2, 0.3, 0.5), range(100, 105)
LARGEST_GAP = 0.05
_FEATURES, _NEW_BAGS = 24, 500


def drawn(
    count: int, prevalence: float, random: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    labels = random.permutation(np.arange(count) < round(count * prevalence))
    bags = [random.normal(size=(random.integers(10, 30), _FEATURES)) for _ in labels]
    for bag, positive in zip(bags, labels, strict=True):
        bag[:5, :6] += 1.2 * positive
    return bags, labels


def outcome(
    batch_size: int,
    prevalence: float,
    seed: int,
    *,
    bags: int,
    epochs: int = 15,
    model: str = "multi_attention",
) -> tuple[float, float]:
    """The mean probability less the prevalence, and the Brier score over a constant's."""
    random = np.random.default_rng(seed)
    training = {"batch_size": batch_size, "epochs": epochs, "learning_rate": 1e-3, "seed": seed}
    fitted = fit_bags(
        *drawn(bags, prevalence, random),
        model={"name": model, "width": 64, "dropout": 0},
        training=training | {"feature_dropout": 0, "tolerance": None},
    )
    new, truth = drawn(_NEW_BAGS, prevalence, random)
    chances = fitted.probabilities(new)[:, 1]
    return chances.mean() - truth.mean(), np.square(chances - truth).mean() / truth.var()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bags", type=int, default=100)
    parser.add_argument("--model", default="multi_attention")
    options, missed = vars(parser.parse_args()), False
    print("batch size  prevalence  mean probability  Brier score over a constant's")
    for size, prevalence in product(BATCH_SIZES, PREVALENCES):
        gap, skill = np.mean([outcome(size, prevalence, s, **options) for s in SEEDS], axis=0)
        print(f"{size:10} {prevalence:11} {prevalence + gap:17.3f} {skill:30.2f}", flush=True)
        missed |= abs(gap) > LARGEST_GAP or skill >= 1
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main()
