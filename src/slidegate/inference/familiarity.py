"""How far a slide's features lie from those that a model was trained on.

A slide is summed up by its mean features. Its distance is Mahalanobis's, under a covariance that
has a few principal axes and the same variance in every other direction.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from scipy.special import stdtrit

from slidegate.evaluation.metrics import Floats
from slidegate.features.bags import Bag

FALSE_ALARMS = 0.01
"""The share of slides like the training ones that the limit is meant to flag."""
PERCENTILES = (5, 25, 50, 75, 95)
_MOST_TILES = 256
# Far fewer axes than slides, so that they describe the cohort and do not store its slides.
_MOST_AXES, _SLIDES_PER_AXIS = 32, 8
_LEAST_RELATIVE_DEVIATION = 0.05
_FOLDS = 5
_TINY = 1e-6


def summary_of(bag: Bag) -> Floats:
    """The mean features (D,) of tiles taken at equal steps."""
    rows = np.linspace(0, len(bag.features) - 1, min(len(bag.features), _MOST_TILES))
    return np.asarray(bag.features[rows.round().astype(int)].mean(axis=0, dtype=np.float64))


@dataclass(frozen=True)
class Reference:
    """The mean and the spread of the training slides' features."""

    mean: Floats
    """(D,)"""
    scale: Floats
    """(D,) to standard units, in which the directions off the axes have variance 1."""
    axes: Floats
    """(K, D), orthonormal."""
    variances: Floats
    """(K,)"""

    @classmethod
    def fit(cls, summaries: Floats) -> Self:
        mean, deviation = summaries.mean(axis=0), summaries.std(axis=0)
        scale = 1 / deviation.clip(min=max(_LEAST_RELATIVE_DEVIATION * deviation.mean(), _TINY))
        _, spreads, axes = np.linalg.svd((summaries - mean) * scale, full_matrices=False)
        count = min(_MOST_AXES, len(summaries) // _SLIDES_PER_AXIS, len(mean) - 1)
        variances = spreads**2 / len(summaries)
        rest = max(variances[count:].sum() / (len(mean) - count), _TINY)
        return cls(mean, scale / rest**0.5, axes[:count], (variances[:count] / rest).clip(min=1))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**safetensors.numpy.load_file(path))

    def save(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(array) for name, array in asdict(self).items()}
        path.write_bytes(safetensors.numpy.save(arrays))

    def distances(self, summaries: Floats) -> Floats:
        """Return the distance (N,) of each slide's summary (N, D) from the training slides."""
        standard = (summaries - self.mean) * self.scale
        along = standard @ self.axes.T
        off = standard - along @ self.axes
        return np.asarray(np.sqrt((along**2 / self.variances).sum(1) + (off**2).sum(1)))


def fit_reference(summaries: Floats) -> tuple[Reference, dict[int, float]]:
    """Fit to one slide each of two or more patients, scaled so that the limit is at distance 1.

    Also returns percentiles of their distances. For those and the limit, each slide is measured
    from a fit that left it out, since a fit lies closer to its own slides than to any new one.
    """
    count = len(summaries)
    folds, unseen = np.arange(count) % _FOLDS, np.zeros(count)
    for fold in np.unique(folds):
        left_out = folds == fold
        unseen[left_out] = Reference.fit(summaries[~left_out]).distances(summaries[left_out])
    # A small cohort shows no tail, so a log-normal prediction bound stands in for it.
    logs = np.log(unseen.clip(min=_TINY))
    reach = stdtrit(count - 1, 1 - FALSE_ALARMS) * logs.std(ddof=1) * (1 + 1 / count) ** 0.5
    limit = max(np.quantile(unseen, 1 - FALSE_ALARMS), np.exp(logs.mean() + reach))
    fitted = Reference.fit(summaries)
    percentiles = np.percentile(unseen / limit, PERCENTILES).round(3).tolist()
    reference = replace(fitted, scale=fitted.scale / limit)
    return reference, dict(zip(PERCENTILES, percentiles, strict=True))
