"""The study file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from slidegate.errors import InputError, suggest
from slidegate.study.base import Name, OneOrMore, Section
from slidegate.study.cohort import Cohort, RegionChoice, Table
from slidegate.study.learning import Encoder, Model, Split, Training
from slidegate.study.overrides import expand_ablations
from slidegate.study.rules import Rule
from slidegate.study.scheme import UNKNOWN, Scheme
from slidegate.study.tiles import Tiles
from slidegate.study.tissue import Tissue
from slidegate.study.user_code import Code, names_a_class, read_code
from slidegate.study.variants import FULL, Grid, Variant, family_of, variants_of

ID_COLUMNS = ("patient_id", "slide_id", "sample_id", "hospital", "grade", "mpp")


class Compute(Section):
    workers: PositiveInt = 1
    """The number of training processes. Each takes a GPU if there are any, and otherwise an equal
    share of the CPUs."""
    gpus: int | None = Field(None, ge=0)
    """How many GPUs to embed and train on. Default: all."""
    address: str | None = None
    """The address of a running Ray cluster whose nodes see the same paths as this machine. Default:
    each step starts Ray by itself."""
    cache_gb: PositiveFloat = 50
    """The disk space, in gigabytes, for temporary copies of slides that are on S3."""


class EvaluationSettings(Section):
    strata: OneOrMore[str] = ["hospital", "grade"]
    """Table columns by which results are broken down. AUROC is also reported among patients who
    share a value in such a column."""
    max_failed_share: float = Field(0.1, ge=0, lt=1)
    """The largest share of a cohort's slides that may fail or be missing. Above it, an internal
    cohort stops training, and an external one makes the gate's verdict insufficient evidence. The
    gate also applies it to patients, and to each class that a rule needs."""


class Study(Section):
    """The settings in a study file, checked against each other."""

    name: Name
    """The name of the study, which its MLflow experiment and registered model also get."""
    labels: Scheme
    """What the model predicts: a built-in scheme (`who2021-glioma`, `lmp1`), or your own tasks."""
    cohorts: dict[Name, Cohort] = Field(min_length=1)
    """The groups of patients in the study, each under a name that you choose."""
    split: Split = Split()
    """How the internal patients are split into training, validation and test sets."""
    tissue: Tissue | None = None
    """The classifier that finds tumour tiles, for `tiles.keep: tumour`."""
    tiles: Tiles = Tiles()
    """How slides are cut into small squares, called tiles."""
    encoder: Encoder = Encoder()
    """The pretrained network that turns each tile into a list of numbers, called its features."""
    model: Model = Model()
    """The model that predicts a slide's labels from the features of its tiles."""
    training: Training = Training()
    """How that model is trained."""
    ablations: Annotated[dict[Name, dict[str, Any]], BeforeValidator(expand_ablations)] = {}
    """Variants of the study to train and compare with it: names with the settings that each
    changes, built-in suites (`paper`, `baselines`, `lmp1`), or a list of both."""
    search: Grid = {}
    """Settings to [search over](sweeps.md#searching-for-settings), each with a list of values."""
    predictions: dict[Name, Table] = {}
    """[Other tools' predictions](sweeps.md#another-tools-predictions) to show in the comparison,
    each a table under a name that you choose."""
    compute: Compute = Compute()
    """Where embedding and training run."""
    evaluation: EvaluationSettings = EvaluationSettings()
    """How results are reported."""
    gate: list[Rule] = []
    """The rules that a new model must meet on the external cohorts before it is promoted."""
    promotion: Literal["auto", "manual"] = "auto"
    """Whether a model that passes the gate is promoted at once, or waits for `slidegate
    promote`."""
    mlflow: str | None = None
    """The address (tracking URI) of the MLflow server that records the runs, without a password.
    Default: a SQLite file in the study folder."""
    remote: str | None = None
    """An s3:// prefix or a folder that receives a copy of every version of the data."""
    code: dict[str, Code] = {}
    """Filled in when the study is read: the source of each class of the user's that it names."""

    def named(self, role: Literal["internal", "external"]) -> list[str]:
        """Return the names of the cohorts that have this role."""
        return [name for name, cohort in self.cohorts.items() if cohort.role == role]

    @property
    def imports_features(self) -> bool:
        """Whether the cohorts give another tool's feature files, in place of slides."""
        return any(cohort.features for cohort in self.cohorts.values())

    @property
    def strata(self) -> list[str]:
        """The columns by which results are broken down, with those that the gate's rules name."""
        within = [rule.within for rule in self.gate if rule.within]
        return list(dict.fromkeys([*self.evaluation.strata, *within]))

    @property
    def table_columns(self) -> list[str]:
        """The columns, apart from labels, that training and evaluation read."""
        inputs = [variant.model.column for variant in self.variants().values()]
        return list(
            dict.fromkeys(["hospital", *self.strata, *filter(None, [*inputs, self.split.column])])
        )

    @property
    def regions(self) -> RegionChoice | None:
        """How the internal slides' outlines are used, and so how a model will use a new slide's."""
        cohorts = [self.cohorts[name] for name in self.named("internal")]
        if not (given := [cohort.regions for cohort in cohorts if cohort.regions]):
            return None
        is_needed = len(given) == len(cohorts) and all(r.missing == "skip" for r in given)
        return RegionChoice(
            keep=sorted({name for r in given for name in r.keep}),
            drop=sorted({name for r in given for name in r.drop}),
            missing="skip" if is_needed else "all_tissue",
            origin=given[0].origin if len({r.origin for r in given}) == 1 else None,
        )

    @property
    def own_classes(self) -> list[str]:
        """The names of the user's own models and encoders."""
        parts = (part for v in self.variants().values() for part in (v.model, v.encoder))
        return sorted({part.name for part in parts if names_a_class(part.name)})

    def require_code(self, folder: Path) -> None:
        """Say why the source of a user's class could not be read, if so."""
        for name in set(self.own_classes) - self.code.keys():
            read_code(name, folder)
            raise InputError(f"{name} could not be read when the study was opened. Try again.")

    @property
    def other_tables(self) -> dict[str, Table]:
        """The tables that belong to no cohort, by their dotted keys."""
        splits = {f"split.table.{n}": table for n, table in enumerate(self.split.table)}
        return splits | {f"predictions.{name}": t for name, t in self.predictions.items()}

    def variants(self) -> dict[str, Variant]:
        """Return the settings of the full model and of each ablation, by name.

        With a `search`, each of them is there once for every point of the grid.
        """
        base = self.model_dump(include=set(Variant.model_fields))
        return variants_of(base, {FULL: {}} | self.ablations, self.search)

    @model_validator(mode="after")
    def _variants_can_run(self) -> Self:
        if FULL in self.ablations:
            raise ValueError(f"ablations: '{FULL}' names the study's own settings")
        for name in self.predictions.keys() & {FULL, *self.ablations}:
            raise ValueError(f"predictions: '{name}' is the name of one of the study's variants")
        imports = self.imports_features
        paired = all(c.features and c.features.context for c in self.cohorts.values())
        for name, variant in self.variants().items():
            model, family = variant.model, family_of(name)
            where = "" if family == FULL else f"ablations.{family}: "
            if model.magnification == "low" and not (paired if imports else variant.tiles.mpp[1:]):
                raise ValueError(f"{where}model.magnification is low, but there is only one")
            if all(task.role in model.without for task in self.labels.learnt.values()):
                raise ValueError(f"{where}model.without leaves no task to learn")
            tiling = variant.tiles.model_copy(update={"limit": self.tiles.limit})
            changed = (tiling, variant.encoder) != (self.tiles, self.encoder)
            if imports and (changed or variant.encoder.views > 1):
                raise ValueError(f"{where}imported features cannot be tiled or embedded anew")
            if family == FULL and not model.reads_slides:
                raise ValueError(
                    "model: a predictor that ignores the slides can only be an ablation"
                )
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
        outlined = filter(None, (self.cohorts[name].regions for name in self.named("internal")))
        if len({(bool(r.keep), bool(r.keep or r.drop)) for r in outlined}) > 1:
            raise ValueError(
                "the internal cohorts' `regions` must take their tiles in one way, which the model "
                "then applies to new slides. Give `keep` in all of them"
            )
        for name, cohort in self.cohorts.items():
            try:
                self._check_cohort(cohort)
            except ValueError as error:
                raise ValueError(f"cohorts.{name}: {error}") from None
        return self

    def _check_cohort(self, cohort: Cohort) -> None:
        if cohort.regions and cohort.features:
            raise ValueError("`regions` needs slides: imported features cannot be tiled anew")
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
    """Return the header under which our tables keep the user's column of this name."""
    return f"stratum_{name}"
