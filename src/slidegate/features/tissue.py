"""What a trained tissue classifier says about itself."""

import math
from pathlib import Path
from typing import Self

from pydantic import model_validator

from slidegate.errors import InputError
from slidegate.features.recipes import PinnedEncoder
from slidegate.study.base import Section
from slidegate.study.tiles import Tiles

FORMAT_VERSION = 1
TISSUE_CARD_FILE = "tissue.json"
TISSUE_FILE = "tissue.safetensors"
HEAD = "tissue_head"
"""The last layer's name among the weights. All others are the backbone's."""


class TissueCard(Section):
    """The description that is stored beside a tissue classifier's weights."""

    format_version: int = FORMAT_VERSION
    network: PinnedEncoder
    classes: list[str]
    size: int
    mpp: float

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / TISSUE_CARD_FILE).is_file():
            raise InputError(f"{folder} does not hold a tissue classifier.")
        return cls.model_validate_json((folder / TISSUE_CARD_FILE).read_bytes())

    @model_validator(mode="after")
    def _carries_no_code(self) -> Self:
        """Classifiers come from other labs too, and are run without being trusted."""
        if self.network.recipe.code:
            raise ValueError("a tissue classifier cannot carry code")
        return self

    def require_suited(self, tiles: Tiles) -> None:
        """Refuse tiles of another size or scale than the classifier was trained on."""
        same_scale = math.isclose(tiles.mpp[0], self.mpp, rel_tol=tiles.tolerance)
        if tiles.size != self.size or not same_scale:
            raise InputError(
                f"The tissue classifier knows tiles of {self.size} px at {self.mpp:g} µm/px, and "
                f"would misread those of {tiles.size} px at {tiles.mpp[0]:g}. Change `tiles`."
            )


class TissueFilter(Section):
    """A tissue classifier, and which of its classes a bag keeps."""

    classifier: TissueCard
    tumour: list[str]
    """The classes whose tiles are kept."""

    @property
    def kept(self) -> list[int]:
        """The numbers of the classes whose tiles are kept."""
        return [self.classifier.classes.index(name) for name in self.tumour]
