"""The `tissue:` section: the classifier that finds a slide's tumour tiles."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from slidegate.study.base import OneOrMore, Section
from slidegate.study.cohort import Text, Url, is_s3
from slidegate.study.learning import Encoder, Seed, Share

Md5 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{32}$", to_lower=True)]


class Patches(Section):
    path: Text
    """A folder with a folder of pictures for each class."""
    mpp: PositiveFloat
    """The pictures' micrometres per pixel, which they do not state themselves."""
    rename: dict[Text, Text] = {}
    """The class of each folder that is not named after it."""
    slide: re.Pattern[str] | None = None
    """A regular expression that finds a patch's source slide in its path, to keep slides whole."""
    url: Url | None = None
    """A zip file of the class folders, for `fetch`."""
    md5: Md5 | None = None
    """Of that zip file."""

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if (self.url is None) != (self.md5 is None):
            raise ValueError("'url' and 'md5' go together")
        if is_s3(self.path):
            raise ValueError("patches need a local folder, not s3://")
        return self


class TissueTraining(Section):
    seed: Seed = 0
    """For the split, the order and the augmentation."""
    test: float = Field(0.1, gt=0, le=0.4)
    """Share of patches on which the finished classifier is scored."""
    validation: float = Field(0.1, gt=0, le=0.4)
    """Share of patches that choose the epoch."""
    epochs: PositiveInt = 20
    """The one with the best validation accuracy is kept."""
    batch_size: int = Field(64, ge=2)
    """Patches per update, over all workers."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's, at the start."""
    decay_epochs: PositiveInt = 10
    """The learning rate falls to a tenth after each span of this many epochs."""
    weight_decay: NonNegativeFloat = 5e-4
    """Adam's."""
    dropout: Share = 0.5
    """Before the last layer."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` uses bfloat16 where the hardware is faster with it."""


class Tissue(Section):
    patches: OneOrMore[Patches] = []
    """What to train on. Classes of the same name are merged."""
    leave_out: OneOrMore[Text] = []
    """Classes that are not learnt."""
    backbone: Encoder = Encoder()
    """The `name` or `weights` of the network to start from. All its layers are trained."""
    training: TissueTraining = TissueTraining()
    """How the classifier is trained."""
    model: Text | None = None
    """A registered classifier, as models:/NAME/VERSION, or its folder. Nothing is then trained."""
    tumour: OneOrMore[Text] = Field(["TUM"], min_length=1)
    """The classes whose tiles count as tumour."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.patches) == bool(self.model):
            raise ValueError("give either 'patches' to train on or a 'model' to reuse")
        if self.backbone != Encoder(name=self.backbone.name, weights=self.backbone.weights):
            raise ValueError("the backbone takes only a 'name' and 'weights'")
        return self
