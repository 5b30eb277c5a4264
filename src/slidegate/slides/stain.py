"""Stain normalisation after Macenko et al. (ISBI 2009), fitted once for each slide."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from slidegate.slides.problems import SlideProblem
from slidegate.slides.units import Rgb

# The customary target: haematoxylin and eosin as columns of densities, and their 99th percentiles.
_TARGET_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_TARGET_STRENGTHS = np.array([1.9705, 1.0308])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_LEAST_DENSITY = 0.2  # Above that of tinted glass.
_FEWEST_PIXELS = 500
_LEAST_ANGLE = np.radians(3)


@dataclass(frozen=True)
class StainMap:
    """A linear map of optical densities from one slide's stains to the target's."""

    matrix: NDArray[np.float32]

    @classmethod
    def fit(cls, sample: Rgb) -> Self:
        """Find the two stains in a sample of a slide's pixels, and their map to the target."""
        density = _DENSITY[sample.reshape(-1, 3)].astype(np.float64)
        # Any channel, where the paper asks for all: eosin alone absorbs almost no red.
        density = density[density.max(axis=1) > _LEAST_DENSITY]
        if len(density) < _FEWEST_PIXELS:
            raise _no_stains("too little of it is stained")
        # The plane through the origin that fits best. Its first axis runs amid the stains.
        plane = np.linalg.eigh(density.T @ density).eigenvectors[:, [2, 1]]
        plane *= np.sign(plane[:, 0].sum())
        along, across = (density @ plane).T
        angles = np.percentile(np.arctan2(across, along), [1, 99])
        if np.ptp(angles) < _LEAST_ANGLE:
            raise _no_stains("it shows only one colour")
        stains = plane @ np.array([np.cos(angles), np.sin(angles)])
        stains = stains[:, np.argsort(-stains[0])]  # Haematoxylin absorbs more red.
        unmix = np.linalg.pinv(stains)
        strengths = np.percentile(density @ unmix.T, 99, axis=0)
        return cls((_TARGET_STAINS * (_TARGET_STRENGTHS / strengths) @ unmix).astype(np.float32))

    def apply(self, pixels: Rgb) -> Rgb:
        light = cv2.exp(cv2.transform(cv2.LUT(pixels, _DENSITY), -self.matrix))
        return np.asarray(cv2.addWeighted(light, 256, light, 0, -1, dtype=cv2.CV_8U), np.uint8)


def _no_stains(cause: str) -> SlideProblem:
    return SlideProblem(
        "no_stains",
        f"The slide's haematoxylin and eosin cannot be told apart: {cause}. "
        "Leave the slide out, or unset `tiles.stain`.",
    )
