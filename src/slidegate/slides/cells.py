"""An overview's colour and texture, in squares that each hold a few nuclei."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from slidegate.slides.overview import Overview
from slidegate.slides.pyramid import shrink
from slidegate.slides.units import WHITE, Mask, Microns, Rgb

Plane = NDArray[np.float32]

SPECK = Microns(48)
"""Anything narrower is dust or noise."""

_SIDE = Microns(16)
_TEXTURE_MPP = 4.0
_COARSEST_WITH_NUCLEI = 10.0  # Beyond it nuclei merge, and dense tissue looks smooth.
_FLARE = np.float32(4)  # Grey levels. Without it, the noise in black would pass for texture.


@dataclass(frozen=True)
class Cells:
    """Each array has a value per cell. Contrasts are in grey levels."""

    side: Microns
    shows_nuclei: bool
    colour: Rgb
    red_contrast: Plane
    """Contrast in red over a few pixels. Nuclei cause it, and eosin hardly adds to it."""
    green_contrast: Plane
    """Contrast in green over a few pixels. Every stain absorbs green."""
    fine_contrast: Plane
    """Contrast in green between neighbouring pixels. Blur removes it first."""
    dark_detail: Plane
    """The part of `green_contrast` that is darker than its surroundings: none on glass."""

    @classmethod
    def of(cls, overview: Overview) -> Self:
        pixels, mpp = overview.pixels, float(overview.mpp)
        if (factor := round(_TEXTURE_MPP / mpp)) > 1:
            pixels, mpp = shrink(pixels, factor), mpp * factor
        factor = max(round(_SIDE / mpp), 1)

        def per_cell(difference: cv2.typing.MatLike) -> Plane:
            # In quarters of a grey level, so that faint detail survives 8-bit averaging.
            quarters = np.asarray(cv2.convertScaleAbs(difference, alpha=4), np.uint8)
            return np.multiply(shrink(quarters, factor), 0.25, dtype=np.float32)

        red, green = (cv2.extractChannel(pixels, channel) for channel in (0, 1))
        soft_red, soft_green = (cv2.GaussianBlur(plane, (9, 9), 2) for plane in (red, green))
        return cls(
            side=Microns(mpp * factor),
            shows_nuclei=mpp <= _COARSEST_WITH_NUCLEI,
            colour=shrink(pixels, factor),
            red_contrast=per_cell(cv2.absdiff(red, soft_red)),
            green_contrast=per_cell(cv2.absdiff(green, soft_green)),
            fine_contrast=per_cell(cv2.absdiff(green, cv2.GaussianBlur(green, (3, 3), 0))),
            dark_detail=per_cell(cv2.subtract(soft_green, green)),
        )

    @cached_property
    def channels(self) -> list[Plane]:
        return [np.asarray(plane, np.float32) for plane in cv2.split(self.colour)]

    @cached_property
    def darkest(self) -> Plane:
        return np.asarray(np.minimum.reduce(self.channels))

    @cached_property
    def brightest(self) -> Plane:
        return np.asarray(np.maximum.reduce(self.channels))

    @cached_property
    def glass(self) -> Mask:
        """Cells that are surely bare glass, of any tint. There may be none."""
        # Pure white is where the scanner did not go.
        bright = (self.darkest > 120) & (self.brightest > 170) & (self.darkest < WHITE)
        smooth = bright & (_typical(self.green_contrast) < 1.5)
        if smooth.mean() < 0.01:
            return np.zeros_like(smooth)
        # Thin ink and blurred tissue are smooth too, but darker.
        light = np.add.reduce(self.channels)
        return np.asarray(smooth & (light >= 0.95 * np.percentile(light[smooth], 80)))

    @cached_property
    def density(self) -> list[Plane]:
        """Optical density in red, green and blue, against the slide's own glass."""
        clear = [np.median(c[self.glass]) if self.glass.any() else WHITE for c in self.channels]
        return [
            np.log((np.float32(glass) + _FLARE) / (channel + _FLARE)).clip(min=0)
            for glass, channel in zip(clear, self.channels, strict=True)
        ]

    def texture(self, contrast: Plane, channel: int) -> Plane:
        """Contrast for each unit of density. It is the same in a pale and in a thick section."""
        per_cell = (
            contrast / (self.channels[channel] + _FLARE) / self.density[channel].clip(min=0.02)
        )
        # In a small dot of ink, most neighbours lie on its edge. A cell alone must be smoother.
        return np.asarray(np.minimum(_typical(per_cell), 2.5 * per_cell))

    def opened(self, mask: Mask, diameter: Microns) -> Mask:
        """The mask without its parts that are narrower than this."""
        return self._morph(mask, cv2.MORPH_OPEN, diameter)

    def closed(self, mask: Mask, diameter: Microns) -> Mask:
        """The mask with its gaps filled that are narrower than this."""
        margin = int(diameter / self.side) + 1  # Keeps the edge from closing gaps.
        closed = self._morph(np.pad(mask, margin, "edge"), cv2.MORPH_CLOSE, diameter)
        return np.ascontiguousarray(closed[margin:-margin, margin:-margin])

    def bridged(self, mask: Mask, diameter: Microns) -> Mask:
        """Like `closed`, for gaps so wide that it would be slow. Beyond the picture is no mask."""
        margin, reach = int(diameter / self.side) + 1, diameter / 2
        far = self.distance_to(np.pad(mask, margin)) > reach
        return self.distance_to(far)[margin:-margin, margin:-margin] > reach

    def without_islands(self, mask: Mask, side: Microns) -> Mask:
        """The mask without its parts whose area is under this square's, unless none is larger."""
        _, labels, parts, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        areas = parts[:, cv2.CC_STAT_AREA]
        large = areas >= min((side / self.side) ** 2, areas[1:].max(initial=0))
        return np.asarray(mask & large.take(np.asarray(labels, np.int32)))

    def widened(self, mask: Mask, margin: Microns) -> Mask:
        return self._morph(mask, cv2.MORPH_DILATE, Microns(2 * margin))

    def distance_to(self, mask: Mask) -> Plane:
        """Return each cell's distance to the mask, in micrometres."""
        cells = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
        return np.asarray(cells.clip(max=1e9) * self.side, np.float32)

    def _morph(self, mask: Mask, operation: int, diameter: Microns) -> Mask:
        width = int(diameter / self.side / 2) * 2 + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
        return cv2.morphologyEx(mask.view(np.uint8), operation, disc) > 0


def touching(regions: Mask, seeds: Mask) -> Mask:
    """The connected parts of `regions` that hold a seed."""
    count, labels = cv2.connectedComponents(regions.view(np.uint8))
    seeded = np.bincount(labels[seeds & regions], minlength=count) > 0
    return np.asarray(seeded.take(np.asarray(labels, np.int32)))


def _typical(values: Plane) -> Plane:
    """The median of each cell's neighbourhood. A mean would take a lone edge for texture."""
    return np.asarray(cv2.medianBlur(values, 5), np.float32)
