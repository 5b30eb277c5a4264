"""The `tiles:` section."""

import math
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from slidegate.study.base import OneOrMore, Section

Artefact = Literal["ink", "blur"]


class Tiles(Section):
    """How slides are cut into tiles, and which of the tiles are kept."""

    size: int = Field(224, ge=32, le=1024)
    """The side of a tile in pixels, at every magnification."""
    mpp: OneOrMore[PositiveFloat] = Field([0.5, 1.0], min_length=1, max_length=2)
    """The micrometres per pixel of the tiles. A second, larger value adds context tiles, which show
    each tile's surroundings at a lower magnification."""
    keep: Literal["tissue", "tumour"] = "tissue"
    """Which tiles are used: all tissue, or only those that the study's `tissue` classifier calls
    tumour."""
    limit: PositiveInt | None = 2500
    """The largest number of tiles to take from a slide, spread evenly over its tissue. `null` takes
    all."""
    tolerance: float = Field(0.03, ge=0, le=0.25)
    """If a scan's pixel size is within this share of `mpp`, or of a half or a quarter of `mpp`, it
    is treated as exactly that size."""
    min_tissue: float = Field(0.25, ge=0, le=1)
    """The smallest share of a tile that must be tissue. 0 keeps every tile, even bare glass."""
    drop: OneOrMore[Artefact] = Field(["ink", "blur"])
    """The artefacts to leave out of the tissue. Glass and black areas are always left out."""
    stain: Literal["macenko"] | None = None
    """`macenko` normalises each slide's haematoxylin and eosin to common colours."""

    @property
    def context_ratio(self) -> int:
        """How many tiles lie along one side of a context tile; 1 with one magnification."""
        return round(self.mpp[-1] / self.mpp[0])

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        whole = math.isclose(self.mpp[-1], self.mpp[0] * self.context_ratio)
        if len(self.mpp) == 2 and not (whole and 2 <= self.context_ratio <= 8):
            raise ValueError("the second mpp must be 2 to 8 whole times the first, as in [0.5, 1]")
        if self.stain and self.keep == "tumour":
            raise ValueError(
                "the tissue classifier knows tiles in their own colours: unset 'stain'"
            )
        return self
