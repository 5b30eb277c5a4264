"""The sections that decide what is learnt: `split`, `encoder`, `model` and `training`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from slidegate.study.base import OneOrMore, Section

Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Split(Section):
    folds: int = Field(1, ge=1, le=20)
    """1 holds out a test set. With more, each fold is the test set of one model."""
    by: Literal["patient", "hospital"] = "patient"
    """What is never on two sides."""
    test: float = Field(0.1, ge=0, le=0.5)
    """Share of patients held out when there is one fold."""
    validation: float = Field(0.15, gt=0, le=0.4)
    """Share of patients that decide when training stops."""
    seed: Seed = 0
    """The same seed gives the same split."""


IMPORTED = "imported"
"""The encoder's name in a study that imports its features and names none."""


class Encoder(Section):
    name: str = "resnet50"
    """A preset, any timm name, or hf-hub:OWNER/MODEL. Imported features must have the one named."""
    weights: str | None = None
    """A local file to use in place of the published weights."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` uses 16 bits where the hardware is faster with them."""
    views: int = Field(1, ge=1, le=8)
    """Flipped and rotated copies of internal tiles to embed for training, the original included."""

    shorthand = "name"


class Model(Section):
    name: Literal[
        "m3c2",
        "multi_attention",
        "abmil",
        "clam",
        "transmil",
        "minet_max",
        "minet_mean",
        "logistic",
        "constant",
    ] = "m3c2"
    """`constant` ignores the slides, and can only be an ablation."""
    width: int = Field(512, ge=32, le=2048, multiple_of=32)
    """Of its layers: a multiple of 32."""
    dropout: Share = 0.1
    """Inside the model."""
    magnification: Literal["both", "high", "low"] = "both"
    """Which of `tiles.mpp` it reads."""
    column: str | None = None
    """For `logistic`: predict from this table column alone, without the slide."""
    penalty: NonNegativeFloat = 0.1
    """For `logistic`: weight of the squared coefficients in the loss."""

    fusion: Literal["disentangle", "concatenate", "add"] = "disentangle"
    """How M3C2 joins the two magnifications."""
    disentanglement: NonNegativeFloat = 1.0
    """Weight of M3C2's disentanglement loss."""
    disentanglement_form: Literal["full", "v1", "v2"] = "full"
    """v1 drops the term between the independent features, v2 those with the shared ones."""
    pooling: Literal["attention", "mean"] = "attention"
    """How M3C2 pools a bag."""
    graph_alpha: float = Field(0.1, ge=0, le=1)
    """Share of M3C2's label graph in the marker features."""
    label_correlation: NonNegativeFloat = 0.1
    """Weight of M3C2's LC loss."""
    confidence: NonNegativeFloat = 0.1
    """Weight of M3C2's DCC loss."""
    modulation: Literal["guided", "unguided", "unscaled", "none"] = "guided"
    """How M3C2's CMG-Modu edits the diagnosis gradients."""
    without: OneOrMore[Literal["histology", "marker"]] = []
    """Roles whose tasks M3C2 does not learn. Their branches still feed the diagnosis."""

    @property
    def reads_slides(self) -> bool:
        return self.name != "constant" and self.column is None

    @model_validator(mode="after")
    def _column_suits_the_model(self) -> Self:
        if self.column and self.name != "logistic":
            raise ValueError("'column' applies to the logistic model only")
        return self


class Training(Section):
    seed: Seed = 0
    """For the first weights, the order of slides, and dropout."""
    repeats: int = Field(1, ge=1, le=100)
    """Models to train on each fold, with seeds counted up from `seed`."""
    epochs: PositiveInt = 8
    """Passes over the training slides, at most."""
    batch_size: PositiveInt | None = None
    """Slides per update, over all workers. Default: 16, or fewer to get 25 updates an epoch."""
    learning_rate: PositiveFloat = 2e-4
    """The peak, between a linear warm-up and a cosine decay."""
    weight_decay: NonNegativeFloat = 1e-5
    """AdamW's."""
    warmup_epochs: int = Field(1, ge=0)
    """Over which the learning rate rises."""
    patience: PositiveInt | None = 4
    """Stop after this many epochs that are not kept. `null` never stops early."""
    tolerance: Share | None = 0.015
    """The last epoch this close to the best validation AUROC is kept. `null` keeps the last."""
    feature_dropout: Share = 0.5
    """Share of input features that are hidden in each training step."""
    averaging_epochs: NonNegativeFloat = 2.0
    """The model kept is a moving average of the weights over about this many epochs."""

    precision: Literal["auto", "float32"] = "auto"
    """`auto` uses bfloat16 where the hardware is faster with it."""

    def batch_size_for(self, slides: int) -> int:
        return self.batch_size or min(max(slides // 25, 1), 16)

    @model_validator(mode="after")
    def _warmup_ends(self) -> Self:
        if self.warmup_epochs > self.epochs:
            raise ValueError("'warmup_epochs' cannot exceed 'epochs'")
        return self
