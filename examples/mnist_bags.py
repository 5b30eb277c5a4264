"""The LMP1 paper's MNIST experiment: does attention find the "1" that makes a bag positive?

    python examples/mnist_bags.py DIGITS.csv

Each row of the file is a digit: 784 pixels from 0 to 255, then its label.
"""

import sys

import numpy as np
from scipy.stats import mannwhitneyu

from slidegate.api import fit_bags

BAG = 10
random = np.random.default_rng(0)
digits = random.permutation(np.loadtxt(sys.argv[1], delimiter=",", dtype=np.float32))
seen, unseen = np.split(digits, [len(digits) * 4 // 5])


def draw_bags(pool, ones_in_each):
    """The ones come first in a bag. The model knows nothing of order."""
    ones, others = (pool[(pool[:, -1] == 1) == is_one, :-1] / 255 for is_one in (True, False))
    return [
        np.vstack([random.choice(ones, n, False), random.choice(others, BAG - n, False)])
        for n in ones_in_each
    ]


# As in the paper: 5,000 bags, half of them with a random number of ones.
ones = random.integers(1, BAG + 1, 5000) * (np.arange(5000) % 2)
fitted = fit_bags(
    draw_bags(seen, ones),
    ones > 0,
    model={"name": "multi_attention", "width": 128},
    training={"epochs": 20, "learning_rate": 1e-4},
)

# The hardest case: digits never seen, and a single one among nine others.
positives, negatives = draw_bags(unseen, [1] * 1000), draw_bags(unseen, [0] * 1000)
scores = [fitted.probabilities(bags)[:, 1] for bags in (positives, negatives)]
print(f"AUROC {mannwhitneyu(*scores).statistic / len(positives) / len(negatives):.3f}")
attention = [fitted.attention(bag) for bag in positives]
for layer in attention[0]:
    weights = np.array([own[layer] for own in attention])
    top = (weights[:, 0] > weights[:, 1:].max(axis=1)).mean()
    print(f"{layer}: {weights[:, 0].mean():.1%} of attention on the one, top in {top:.1%} of bags")
