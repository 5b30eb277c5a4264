"""The study file."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from slidegate.errors import suggest
from slidegate.study.base import Name, OneOrMore, Section, problems_of
from slidegate.study.cohort import Cohort
from slidegate.study.learning import Encoder, Model, Split, Training
from slidegate.study.overrides import expand_ablations, with_value
from slidegate.study.rules import Rule
from slidegate.study.scheme import UNKNOWN, Scheme
from slidegate.study.tiles import Tiles
from slidegate.study.tissue import Tissue

ID_COLUMNS = ("patient_id", "slide_id", "sample_id", "hospital", "grade", "mpp")
FULL = "full"
"""The name of the study's own settings among its ablations."""


class Compute(Section):
    workers: PositiveInt = 1
    """Training processes. Each takes a GPU if there are any, else an equal share of the CPUs."""
    gpus: int | None = Field(None, ge=0)
    """How many GPUs to embed and train on. Default: all."""
    address: str | None = None
    """A running Ray cluster whose nodes see the same paths. Default: start one for the step."""
    cache_gb: PositiveFloat = 50
    """Disk space for slides that are streamed from S3."""


class EvaluationSettings(Section):
    strata: OneOrMore[str] = ["hospital", "grade"]
    """Columns by which results are broken down, and within which AUROC is also reported."""
    max_failed_share: float = Field(0.1, ge=0, lt=1)
    """The evidence is insufficient if more of a cohort's slides or patients lack a prediction."""


class Variant(Section):
    """The sections that an ablation can change."""

    tiles: Tiles
    encoder: Encoder
    model: Model
    training: Training


class Study(Section):
    name: Name
    """Names the MLflow experiment and the registered model."""
    labels: Scheme
    """A built-in scheme (`who2021-glioma`, `lmp1`), or tasks of your own."""
    cohorts: dict[Name, Cohort] = Field(min_length=1)
    """By name."""
    split: Split = Split()
    """How the internal patients are split."""
    tissue: Tissue | None = None
    """The classifier that finds tumour tiles, for `tiles.keep: tumour`."""
    tiles: Tiles = Tiles()
    """How slides are tiled."""
    encoder: Encoder = Encoder()
    """What turns a tile into features."""
    model: Model = Model()
    """What predicts from a bag of features."""
    training: Training = Training()
    """How that model is trained."""
    ablations: Annotated[dict[Name, dict[str, Any]], BeforeValidator(expand_ablations)] = {}
    """Named sets of overrides, suites (`paper`, `baselines`, `lmp1`), or a list of both."""
    compute: Compute = Compute()
    """Where embedding and training run."""
    evaluation: EvaluationSettings = EvaluationSettings()
    """How results are reported."""
    gate: list[Rule] = []
    """What the candidate must show on the external cohorts."""
    promotion: Literal["auto", "manual"] = "auto"
    """With `manual`, a pass waits for `slidegate promote`."""
    mlflow: str | None = None
    """A tracking URI, without a password. Default: a SQLite store in the study folder."""
    remote: str | None = None
    """An s3:// prefix or a folder to which every data version is pushed."""

    def named(self, role: Literal["internal", "external"]) -> list[str]:
        return [name for name, cohort in self.cohorts.items() if cohort.role == role]

    @property
    def imports_features(self) -> bool:
        """Whether the cohorts give another tool's feature files, in place of slides."""
        return any(cohort.features for cohort in self.cohorts.values())

    @property
    def strata(self) -> list[str]:
        within = [rule.within for rule in self.gate if rule.within]
        return list(dict.fromkeys([*self.evaluation.strata, *within]))

    @property
    def table_columns(self) -> list[str]:
        """The columns, apart from labels, that training and evaluation read."""
        inputs = [variant.model.column for variant in self.variants().values()]
        return list(dict.fromkeys(["hospital", *self.strata, *filter(None, inputs)]))

    def variants(self) -> dict[str, Variant]:
        variants = {}
        for name in [FULL, *self.ablations]:
            settings = self.model_dump(include=set(Variant.model_fields))
            for key, value in self.ablations.get(name, {}).items():
                settings = with_value(settings, key, value)
            try:
                variants[name] = Variant.model_validate(settings)
            except ValidationError as error:
                raise ValueError(f"ablations.{name}: {'; '.join(problems_of(error))}") from None
        return variants

    @model_validator(mode="after")
    def _variants_can_run(self) -> Self:
        if FULL in self.ablations:
            raise ValueError(f"ablations: '{FULL}' names the study's own settings")
        imports = self.imports_features
        paired = all(c.features and c.features.context for c in self.cohorts.values())
        for name, variant in self.variants().items():
            model, where = variant.model, "" if name == FULL else f"ablations.{name}: "
            if model.magnification == "low" and not (paired if imports else variant.tiles.mpp[1:]):
                raise ValueError(f"{where}model.magnification is low, but there is only one")
            if all(task.role in model.without for task in self.labels.learnt.values()):
                raise ValueError(f"{where}model.without leaves no task to learn")
            tiling = variant.tiles.model_copy(update={"limit": self.tiles.limit})
            changed = (tiling, variant.encoder) != (self.tiles, self.encoder)
            if imports and (changed or variant.encoder.views > 1):
                raise ValueError(f"{where}imported features cannot be tiled or embedded anew")
        if not self.model.reads_slides:
            raise ValueError("model: a predictor that ignores the slides can only be an ablation")
        for rule in self.gate:
            if (
                self.labels.tasks.get(rule.task)
                and self.labels.tasks[rule.task].role in self.model.without
            ):
                raise ValueError(f"gate: model.without leaves out '{rule.task}'")
        return self

    @model_validator(mode="after")
    def _tumour_has_its_classifier(self) -> Self:
        needed = any(variant.tiles.keep == "tumour" for variant in self.variants().values())
        if needed and not self.tissue:
            raise ValueError("tiles.keep is tumour, but there is no `tissue` section to find it")
        if self.tissue and not needed:
            raise ValueError("tissue: no bag uses this classifier. Set `tiles.keep: tumour`")
        if needed and self.imports_features:
            raise ValueError("tiles.keep: tumour cannot be found in imported features")
        return self

    @field_validator("mlflow", "remote")
    @classmethod
    def _holds_no_password(cls, uri: str | None) -> str | None:
        if uri and urlsplit(uri).password:
            raise ValueError("the study is stored with every run: put passwords in the environment")
        return uri

    @model_validator(mode="after")
    def _cohorts_fit_the_scheme(self) -> Self:
        if len({cohort.features is None for cohort in self.cohorts.values()}) > 1:
            raise ValueError(
                "some cohorts give slides and others features, which another tool tiled and "
                "embedded in its own way. Use one kind for all"
            )
        for name, cohort in self.cohorts.items():
            try:
                self._check_cohort(cohort)
            except ValueError as error:
                raise ValueError(f"cohorts.{name}: {error}") from None
        return self

    def _check_cohort(self, cohort: Cohort) -> None:
        known = [*ID_COLUMNS, *self.labels.headers]
        for key in cohort.columns.keys() - known:
            raise ValueError(f"unknown key '{key}' in columns. {suggest(key, known)}")
        for mask in cohort.mask:
            self.labels.require(mask.task)
        for task, values in cohort.values.items():
            self.labels.require(
                task, *(() if isinstance(values, str) else values.keys() - {UNKNOWN})
            )
            codings = self.labels.tasks[task].codings
            if isinstance(values, str) and values not in codings:
                raise ValueError(f"'{task}' has no coding '{values}'. {suggest(values, codings)}")

    @model_validator(mode="after")
    def _rules_judge_external_cohorts(self) -> Self:
        for rule in self.gate:
            if rule.cohort not in self.cohorts:
                hint = suggest(rule.cohort, self.cohorts)
                raise ValueError(f"gate: there is no cohort '{rule.cohort}'. {hint}")
            if rule.cohort not in self.named("external"):
                raise ValueError(f"gate: '{rule.cohort}' is internal; rules judge external cohorts")
            self.labels.require(rule.task, *filter(None, [rule.class_name]))
            if rule.task in self.labels.skip:
                raise ValueError(f"gate: '{rule.task}' is skipped, so no rule can judge it")
        return self


def stratum_column(name: str) -> str:
    """Where our tables keep a column of the user's, whatever it is called."""
    return f"stratum_{name}"
