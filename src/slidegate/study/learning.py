"""The sections that decide what is learnt: `split`, `encoder`, `model` and `training`."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from slidegate.errors import suggest
from slidegate.study.base import OneOrMore, Section
from slidegate.study.cohort import Table
from slidegate.study.user_code import Arguments, names_a_class

Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Triple = tuple[float, float, float]
MODEL_NAMES = (
    *("m3c2", "multi_attention", "abmil", "clam", "transmil", "minet_max", "minet_mean"),
    *("logistic", "constant"),
)


class Split(Section):
    folds: int = Field(1, ge=1, le=20)
    """The number of cross-validation folds. With 1, a single test set is held out. With more, each
    fold is the test set of one model."""
    by: Literal["patient", "hospital"] = "patient"
    """What is kept together: no patient, or no hospital, is in more than one of the training,
    validation and test sets."""
    test: float = Field(0.1, ge=0, le=0.5)
    """The share of patients that are held out for testing when there is one fold."""
    validation: float = Field(0.15, gt=0, le=0.4)
    """The share of patients that are held out to decide when training stops."""
    seed: Seed = 0
    """The random seed of the split. The same seed gives the same split."""
    table: OneOrMore[Table] = []
    """[Your own split](splits.md#your-own-split): a table of patient or slide ids with a `part` or
    a `fold` column. For CLAM's splits_0.csv and its siblings, list a file for each fold."""
    column: str | None = None
    """Your own split, as a column of the internal cohorts' tables: each patient's part or fold."""
    unlisted: Literal["stop", "leave_out"] = "stop"
    """What happens if your own split lacks some of the internal patients."""

    @property
    def is_given(self) -> bool:
        return bool(self.table or self.column)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.table and self.column:
            raise ValueError("give either 'table' or 'column'")
        return self


IMPORTED = "imported"
"""The encoder's name in a study that imports its features and names none."""


class Encoder(Section):
    name: str = "resnet50"
    """A [built-in encoder](features.md#encoders), the name of any model in the timm library,
    hf-hub:OWNER/MODEL, or your own class as FILE.py:CLASS. With imported features, it must be the
    encoder that made them."""
    weights: str | None = None
    """A local file to use in place of the published weights."""
    arguments: Arguments = {}
    """Arguments with which the network is built, besides those that it is known to need."""
    pooling: Literal["class", "mean", "class_and_mean"] | None = None
    """For a vision transformer: whether a tile's features are its class token, the mean of its
    patch tokens, or both. Default: as the encoder's authors recommend."""
    mean: Triple | None = None
    """The mean of red, green and blue, from 0 to 1, that is taken off each pixel. Default: the
    encoder's own."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """The standard deviations by which each pixel is then divided. Default: the encoder's own."""
    input_size: int | None = Field(None, ge=16, le=2048)
    """The side in pixels to which each tile is resized for the encoder. Default: [the published
    size](features.md#encoders) of a pathology encoder or a fixed-size model from the hub."""
    precision: Literal["auto", "float32"] = "auto"
    """The precision of the encoder's arithmetic. `auto` uses 16 bits where that is faster."""
    views: int = Field(1, ge=1, le=8)
    """How many versions of each internal tile are embedded for training: the original, then flipped
    and rotated copies."""

    shorthand = "name"


class Model(Section):
    """The settings of the model that predicts a slide's labels from its tiles' features."""

    name: str = "m3c2"
    """The kind of model: `m3c2`, `multi_attention`, `abmil`, `clam`, `transmil`, `minet_max`,
    `minet_mean`, `logistic`, or [your own](extending.md) as FILE.py:CLASS. `constant` ignores the
    slides, and can only be an ablation."""
    arguments: Arguments = {}
    """For your own model: further arguments of its class."""
    width: int = Field(512, ge=32, le=2048, multiple_of=32)
    """The number of units in each of the model's layers. It must be a multiple of 32."""
    dropout: Share = 0.1
    """The share of units inside the model that are switched off in each training step."""
    magnification: Literal["both", "high", "low"] = "both"
    """Which of the two magnifications in `tiles.mpp` the model reads."""
    column: str | None = None
    """For `logistic`: predict from this table column alone, without the slide."""
    penalty: NonNegativeFloat = 0.1
    """For `logistic`: the weight of the squared coefficients in the loss (a ridge penalty)."""

    fusion: Literal["disentangle", "concatenate", "add"] = "disentangle"
    """How M3C2 joins the two magnifications."""
    disentanglement: NonNegativeFloat = 1.0
    """The weight of M3C2's disentanglement loss, which separates the features that its marker and
    histology branches share from their independent ones."""
    disentanglement_form: Literal["full", "v1", "v2"] = "full"
    """Which distances that loss uses. `v1` leaves out the one between the branches' independent
    features. `v2` leaves out those between independent and shared features."""
    pooling: Literal["attention", "mean"] = "attention"
    """How M3C2 combines the tiles of a slide into one vector."""
    graph_alpha: float = Field(0.1, ge=0, le=1)
    """The share of each marker's features that comes from M3C2's label graph, which links markers
    that occur together."""
    label_correlation: NonNegativeFloat = 0.1
    """The weight of M3C2's label correlation (LC) loss, which makes the features of two markers as
    alike as their labels are."""
    confidence: NonNegativeFloat = 0.1
    """The weight of M3C2's dynamic confidence constraint (DCC) loss, which makes the classes paired
    in `labels.agreeing` rest on the same tiles."""
    modulation: Literal["guided", "unguided", "unscaled", "none"] = "guided"
    """How M3C2's gradient modulation (CMG-Modu) settles conflicts between its marker and histology
    branches while it learns the diagnosis."""
    without: OneOrMore[Literal["histology", "marker"]] = []
    """Roles whose tasks M3C2 does not learn. Their branches still feed the diagnosis."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in MODEL_NAMES and not names_a_class(name):
            hint = suggest(name, MODEL_NAMES)
            raise ValueError(f"there is no model '{name}'. {hint} Name your own as FILE.py:CLASS")
        return name

    @property
    def reads_slides(self) -> bool:
        return self.name != "constant" and self.column is None

    @model_validator(mode="after")
    def _column_suits_the_model(self) -> Self:
        if self.column and self.name != "logistic":
            raise ValueError("'column' applies to the logistic model only")
        return self


_OF_THE_DISENTANGLER = {"disentanglement", "disentanglement_form"}
_OF_M3C2 = _OF_THE_DISENTANGLER | {
    *("fusion", "pooling", "graph_alpha", "label_correlation", "confidence", "modulation"),
    "without",
}
_OF_LAYERS = {"width", "dropout"}


def keys_ignored_by(name: str, fusion: str = "disentangle") -> set[str]:
    """The keys of `model` that the model of this name does not read."""
    if name not in MODEL_NAMES:
        return _OF_M3C2 | _OF_LAYERS | {"penalty"}
    if name in {"logistic", "constant"}:
        return _OF_M3C2 | _OF_LAYERS | {"arguments"}
    if name != "m3c2":
        return _OF_M3C2 | {"penalty", "arguments"}
    return {"penalty", "arguments"} | (set() if fusion == "disentangle" else _OF_THE_DISENTANGLER)


class Training(Section):
    seed: Seed = 0
    """The random seed of the initial weights, the order of the slides, and dropout."""
    repeats: int = Field(1, ge=1, le=100)
    """The number of models to train on each fold. Their seeds count up from `seed`."""
    epochs: PositiveInt = 8
    """The largest number of epochs. An epoch is one pass over the training slides."""
    batch_size: PositiveInt | None = None
    """The number of slides in each update, over all workers. Default: 16, or fewer if that gives
    under 25 updates an epoch."""
    learning_rate: PositiveFloat = 2e-4
    """The highest learning rate. The rate rises to it in the warm-up, then falls along a cosine
    curve."""
    weight_decay: NonNegativeFloat = 1e-5
    """The weight decay of the AdamW optimiser, which keeps the model's weights small."""
    warmup_epochs: int = Field(1, ge=0)
    """The number of epochs over which the learning rate rises to `learning_rate`."""
    patience: PositiveInt | None = 4
    """Training stops after this many epochs in a row whose validation AUROC is more than
    `tolerance` below the best. With `null`, it never stops early."""
    tolerance: Share | None = 0.015
    """The model is taken from the last epoch whose validation AUROC is within this distance of the
    best. With `null`, it is taken from the last epoch."""
    feature_dropout: Share = 0.5
    """The share of input features that are hidden in each training step."""
    averaging_epochs: NonNegativeFloat = 2.0
    """The model kept is a moving average of the weights over about this many epochs."""

    precision: Literal["auto", "float32"] = "auto"
    """The precision of the training arithmetic. `auto` uses bfloat16 where that is faster."""

    def batch_size_for(self, slides: int) -> int:
        """Return the batch size for a training set of this many slides."""
        return self.batch_size or min(max(slides // 25, 1), 16)

    @model_validator(mode="after")
    def _warmup_ends(self) -> Self:
        if self.warmup_epochs > self.epochs:
            raise ValueError("'warmup_epochs' cannot exceed 'epochs'")
        return self
