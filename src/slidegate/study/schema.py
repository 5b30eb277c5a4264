"""The study file."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from slidegate.errors import suggest
from slidegate.study.base import Name, OneOrMore, Section
from slidegate.study.cohort import Cohort
from slidegate.study.learning import Encoder, Model, Split, Training
from slidegate.study.rules import Rule
from slidegate.study.scheme import UNKNOWN, Scheme
from slidegate.study.tiles import Tiles

ID_COLUMNS = ("patient_id", "slide_id", "sample_id", "hospital", "mpp")


class Compute(Section):
    workers: PositiveInt = 1
    """Training processes. Each takes a GPU if there are any, else an equal share of the CPUs."""
    address: str | None = None
    """A running Ray cluster that sees the study folder. Default: start one for the step."""
    cache_gb: PositiveFloat = 50
    """Disk space for slides that are streamed from S3."""


class Evaluation(Section):
    strata: OneOrMore[str] = ["hospital"]
    """Columns within which AUROC is also reported."""
    max_failed_share: float = Field(0.1, ge=0, lt=1)
    """Past this share of missing or failed slides in a cohort, the evidence is insufficient."""


class Study(Section):
    name: Name
    """Names the MLflow experiment and the registered model."""
    labels: Scheme
    cohorts: dict[Name, Cohort] = Field(min_length=1)
    split: Split = Split()
    tiles: Tiles = Tiles()
    encoder: Encoder = Encoder()
    model: Model = Model()
    training: Training = Training()
    compute: Compute = Compute()
    evaluation: Evaluation = Evaluation()
    gate: list[Rule] = []
    promotion: Literal["auto", "manual"] = "auto"
    mlflow: str | None = None
    """A tracking URI. Default: a SQLite store in the study folder."""
    remote: str | None = None
    """An s3:// prefix or a folder to which every data version is pushed."""

    def named(self, role: Literal["internal", "external"]) -> list[str]:
        return [name for name, cohort in self.cohorts.items() if cohort.role == role]

    @property
    def strata(self) -> list[str]:
        within = [rule.within for rule in self.gate if rule.within]
        return list(dict.fromkeys([*self.evaluation.strata, *within]))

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
        known = [*ID_COLUMNS, *self.labels.tasks]
        for key in cohort.columns.keys() - known:
            raise ValueError(f"unknown key '{key}' in columns. {suggest(key, known)}")
        for mask in cohort.mask:
            self.labels.require(mask.task)
        for task, values in cohort.values.items():
            self.labels.require(task, *(() if isinstance(values, str) else values.keys() - {UNKNOWN}))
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
