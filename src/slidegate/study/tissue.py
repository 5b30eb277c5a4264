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
    """A folder of small labelled pictures, on which the tissue classifier is trained."""

    path: Text
    """A folder that holds one subfolder of pictures for each class."""
    mpp: PositiveFloat
    """The pictures' micrometres per pixel, which they do not state themselves."""
    rename: dict[Text, Text] = {}
    """The class that each subfolder stands for, where that is not the subfolder's name."""
    slide: re.Pattern[str] | None = None
    """A regular expression that finds, in a patch's path, the slide that it was cut from. The
    patches of one slide then stay on the same side of the split."""
    url: Url | None = None
    """The address of a zip file of the class folders, which `slidegate fetch` downloads."""
    md5: Md5 | None = None
    """The MD5 checksum of the zip file at `url`."""

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        if (self.url is None) != (self.md5 is None):
            raise ValueError("'url' and 'md5' go together")
        if is_s3(self.path):
            raise ValueError("patches need a local folder, not s3://")
        return self


class TissueTraining(Section):
    seed: Seed = 0
    """The random seed of the split, the order of the patches, and their augmentation."""
    test: float = Field(0.1, gt=0, le=0.4)
    """The share of patches that are held out to score the finished classifier."""
    validation: float = Field(0.1, gt=0, le=0.4)
    """The share of patches that are held out to choose the best epoch."""
    epochs: PositiveInt = 20
    """The number of passes over the training patches. The classifier is taken from the pass with
    the best validation accuracy."""
    batch_size: int = Field(64, ge=2)
    """The number of patches in each update, over all workers."""
    learning_rate: PositiveFloat = 1e-3
    """The learning rate of the Adam optimiser at the start of training."""
    decay_epochs: PositiveInt = 10
    """The learning rate falls to a tenth after each span of this many epochs."""
    weight_decay: NonNegativeFloat = 5e-4
    """The weight decay of the Adam optimiser, which keeps the classifier's weights small."""
    dropout: Share = 0.5
    """The share of the last layer's inputs that are hidden in each training step."""
    precision: Literal["auto", "float32"] = "auto"
    """The precision of the training arithmetic. `auto` uses bfloat16 where that is faster."""


class Tissue(Section):
    patches: OneOrMore[Patches] = []
    """The folders of labelled pictures to train on. Classes of the same name are merged."""
    leave_out: OneOrMore[Text] = []
    """Classes whose patches are left out, so that the classifier does not learn them."""
    backbone: Encoder = Encoder()
    """The `name` or `weights` of the network to start from. All its layers are trained."""
    training: TissueTraining = TissueTraining()
    """How the classifier is trained."""
    model: Text | None = None
    """A trained classifier to use in place of training one: models:/NAME/VERSION, or its folder."""
    tumour: OneOrMore[Text] = Field(["TUM"], min_length=1)
    """The classes whose tiles count as tumour."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.patches) == bool(self.model):
            raise ValueError("give either 'patches' to train on or a 'model' to reuse")
        if self.backbone != Encoder(name=self.backbone.name, weights=self.backbone.weights):
            raise ValueError("the backbone takes only a 'name' and 'weights'")
        return self
