"""Slidegate in a notebook: run a study and read its results, load a model, and predict."""

import copy
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal

import pandas as pd
from pydantic import ValidationError

from slidegate.backends.pyfunc import mlflow_settings_kept
from slidegate.backends.ray.session import RayOnDemand
from slidegate.cohorts.manifest import Checksums
from slidegate.errors import InputError
from slidegate.evaluation.verdict import Verdict
from slidegate.features.bags import Features
from slidegate.inference.card import Card
from slidegate.predicting.open_model import OpenModel, Options, Tables
from slidegate.runtime.display import showing_progress
from slidegate.runtime.privacy import SWITCHES, environment
from slidegate.runtime.progress import SILENT
from slidegate.slides.units import Integers
from slidegate.steps import frames, outcomes
from slidegate.steps.context import Context, claimed, open_context
from slidegate.steps.data.dvc_versions import restore, restored_key
from slidegate.steps.embed.feature_sets import distinct_sets
from slidegate.steps.preview import Plan, current, plan_run
from slidegate.steps.release.results import Evaluation, GateResult, Promotion
from slidegate.steps.results import Downloads, RunResult
from slidegate.steps.status import Status, status
from slidegate.steps.walk import run_through
from slidegate.study import schema
from slidegate.study.base import Section, problems_of
from slidegate.study.loading import load_study
from slidegate.study.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from slidegate.features.extractor import Extractor
    from slidegate.steps.clean import Cleaning
    from slidegate.training.arrays import FittedModel

__all__ = ["Embedding", "Model", "Study", "Tables", "fit_bags", "load_model", "open_study"]

Location = str | PathLike[str]
_DOWNLOADS = 4


@dataclass(frozen=True)
class Embedding:
    """A slide's bag, as the study's feature store would hold it."""

    features: Features
    """(N, D)"""
    coords: Integers
    """(N, 2) level-0 x, y of each tile's top left corner."""
    tile_size_level0: int
    context_features: Features | None
    """(M, D), at the lower magnification."""
    context_index: Integers | None
    """(N,) each tile's row in `context_features`."""


class Model:
    """A registered model. It runs in a process of its own, until `close` or until it is dropped."""

    def __init__(self, opened: OpenModel) -> None:
        self._opened = opened
        self.uri: str = opened.uri
        self.card: Card = opened.card
        if opened.warning:
            warnings.warn(opened.warning, stacklevel=3)

    def predict(
        self,
        slides: Location | Iterable[Location],
        *,
        out: Location | None = None,
        heatmaps: bool = True,
        mpp: float | None = None,
        patients: Location | None = None,
        context: Location | None = None,
        regions: Location | None = None,
        all_tissue: bool = False,
    ) -> Tables:
        """Score files, folders or s3:// URLs. With `out`, also write what `slidegate predict` does.

        A slide that cannot be scored raises nothing: see its `status` and `reason`.
        """
        inputs = [slides] if isinstance(slides, str | PathLike) else slides
        options = Options(
            out=_path(out),
            heatmaps=heatmaps,
            mpp=mpp,
            patients=_path(patients),
            context=_path(context),
            regions=_path(regions),
            all_tissue=all_tissue,
        )
        return self._opened.predict([fspath(given) for given in inputs], options)

    def close(self) -> None:
        self._opened.close()


class Study:
    """A study's folder. Every call reads study.yaml anew, as a command does."""

    def __init__(self, location: Location, overrides: Iterable[str] = ()) -> None:
        self._workspace = Workspace.at(fspath(location))
        self._restored_as: str | None = None
        self.folder: Path = self._workspace.folder
        self._overrides = list(overrides)
        self._loaded: tuple[str, Extractor] | None = None
        _ = self.settings  # A mistake in the file is reported now.

    @property
    def settings(self) -> schema.Study:
        """The study file as it is now, with its defaults and the overrides."""
        return load_study(self._workspace.study_file, self._overrides)

    def run(self) -> RunResult:
        """Bring every step up to date. A candidate that fails the gate raises nothing."""
        with self._working() as context:
            return outcomes.run_all(context, restored=self._restored)

    def step(self, name: str) -> Section:
        """Run validate, split, tissue, embed, train, compare or gate, after what it needs."""
        with self._working() as context:
            return outcomes.run_step(name, context, restored=self._restored)

    def plan(self) -> Plan:
        """Return what `run` would redo in each step, and why. Nothing is changed."""
        self._require_todays_data("plan")
        with _contained():
            return plan_run(self.settings, self._workspace)

    def status(self) -> Status:
        """Return that plan, with the sweeps, the versions, the champion and the use of the disk."""
        self._require_todays_data("status")
        with _contained():
            return status(self.settings, self._workspace)

    def labels(self) -> pd.DataFrame:
        """Return a row per slide: its cohort, its ids, and its class in each task."""
        with self._reading("validate") as context:
            return frames.labels(context)

    def splits(self) -> pd.DataFrame:
        """Return a row per fold and internal patient, with the `part` that they are in."""
        with self._reading("split") as context:
            return frames.splits(context)

    def bags(self) -> pd.DataFrame:
        """Return a row per feature set and slide, with its `status` and the `path` of its bag."""
        with self._reading("embed") as context:
            return frames.bags(context)

    def predictions(self, level: Literal["patient", "slide"] = "patient") -> pd.DataFrame:
        """Return each variant's classes and probabilities, beside the truth."""
        with self._reading("compare") as context:
            return frames.predictions(context, level)

    def metrics(self) -> pd.DataFrame:
        """Return a row per cohort, variant, task and metric, with its 95% interval."""
        with self._reading("compare") as context:
            return frames.metrics(context)

    def verdict(self) -> Verdict:
        """Return the gate's `outcome`, and its finding on each of the `rules`."""
        with self._reading("gate") as context:
            return GateResult.read(context.workspace).verdict

    def promote(
        self,
        *,
        version: int | None = None,
        run_id: str | None = None,
        reason: str | None = None,
        force: str | None = None,
    ) -> Promotion:
        """Make a version the champion.

        `reason` lets a pass through that waits for one. `force` is a reason to promote whatever
        the gate says.
        """
        if reason is not None and force is not None:
            raise InputError("Give `reason` or `force`, not both.")
        with self._working() as context:
            from slidegate.steps.release.promote import promote

            run_through("split", context, restored=self._restored)
            return promote(
                context.study,
                self._workspace,
                version=version,
                run_id=run_id,
                reason=reason if force is None else force,
                force=force is not None,
            )

    def rollback(self) -> Promotion:
        """Undo the last promotion."""
        with _contained():
            from slidegate.steps.release.promote import rollback

            return rollback(self.settings, self._workspace)

    def evaluate(self, model: Location | None = None, *, trust_code: bool = False) -> Evaluation:
        """Score a frozen model, by default the champion, on the study's cohorts."""
        self._require_todays_data("evaluate")
        with self._working() as context:
            from slidegate.steps.release.evaluate import evaluate

            return evaluate(
                None if model is None else fspath(model), context, trust_code=trust_code
            )

    def restore(self, run_id: str) -> "Study":
        """Bring back a run's data version. Returns the study as `--restored` sees it."""
        restored = copy.copy(self)
        with self._working() as context:
            restore(run_id, context)
            restored._restored_as = restored_key(self._workspace)
        return restored

    def fetch(
        self, *, cohort: str | None = None, limit: int | None = None, dry_run: bool = False
    ) -> Downloads:
        """Download the slides that the tables list, and the tissue patches."""
        self._require_todays_data("fetch")
        from slidegate.steps.data.fetch import fetch

        with self._working() as context:
            return fetch(context, only=cohort, limit=limit, dry_run=dry_run, workers=_DOWNLOADS)

    def clean(self, *, dry_run: bool = False) -> "Cleaning":
        """Free what no current setting and no registered version needs."""
        self._require_todays_data("clean")
        with _contained(), nullcontext() if dry_run else claimed(self.settings, self._workspace):
            from slidegate.steps.clean import clean

            return clean(self.settings, self._workspace, dry_run=dry_run)

    def champion(self) -> Model:
        """Load the study's champion."""
        return self.model(None)

    def model(self, uri: str | None, *, trust_code: bool = False) -> Model:
        """Load a model from the study's MLflow store, such as "models:/glioma/2"."""
        with _contained():
            return Model(
                OpenModel.of_study(self.settings, self._workspace, uri, trust_code=trust_code)
            )

    @environment(SWITCHES)
    def embed(self, slide: Location, *, mpp: float | None = None) -> Embedding:
        """Tile and embed a whole local slide with the study's own settings. Nothing is stored."""
        from slidegate.features.embedding import SlideInput

        source = SlideInput.at(Path(slide).expanduser(), mpp)
        (embedded,) = self._extractor().embed([source])
        if embedded.problem:
            raise embedded.problem
        arrays = embedded.arrays
        return Embedding(
            features=arrays["features"],
            coords=arrays["coords"],
            tile_size_level0=embedded.attributes["tile_size_level0"],
            context_features=arrays.get("context_features"),
            context_index=arrays.get("context_index"),
        )

    def _extractor(self) -> "Extractor":
        """It is kept from call to call, for as long as the settings stay the same."""
        from slidegate.features.extractor import Extractor

        settings = self.settings
        if self._loaded and self._loaded[0] == settings.model_dump_json():
            return self._loaded[1]
        with TemporaryDirectory() as scratch:
            checksums = Checksums(Path(scratch, "checksums"))
            unvaried = settings.model_copy(update={"search": {}, "ablations": {}})
            context = Context(unvaried, self._workspace, SILENT, RayOnDemand(), checksums)
            features = distinct_sets(context)[0]
        if features.extraction is None or features.weights is None:
            raise InputError(f"'{settings.name}' imports its features, so it embeds nothing.")
        self._loaded = settings.model_dump_json(), Extractor(features.extraction, features.weights)
        return self._loaded[1]

    @property
    def _restored(self) -> bool:
        if self._restored_as not in (None, restored_key(self._workspace)):
            raise InputError(
                "Another data version has been restored since. Restore this one again."
            )
        return self._restored_as is not None

    def _require_todays_data(self, call: str) -> None:
        if self._restored_as:
            raise InputError(
                f"`{call}` reads today's tables. Call it on the study that you opened."
            )

    @contextmanager
    def _working(self) -> Iterator[Context]:
        with (
            _contained(),
            claimed(self.settings, self._workspace),
            showing_progress(sys.stderr, self._workspace.state) as progress,
            open_context(self.settings, self._workspace, progress) as context,
        ):
            yield context

    @contextmanager
    def _reading(self, step: str) -> Iterator[Context]:
        with (
            _contained(),
            current(step, self.settings, self._workspace, restored=self._restored) as context,
        ):
            yield context


def open_study(location: Location, *overrides: str) -> Study:
    """Open a study by its folder or its study.yaml. Overrides are as for `--set`."""
    return Study(location, overrides)


@environment(SWITCHES)
def load_model(
    uri: Location, *, encoder_weights: Location | None = None, trust_code: bool = False
) -> Model:
    """Load a model without a study: from its folder, or by a URI that MLflow is set up to find."""
    return Model(
        OpenModel(fspath(uri), encoder_weights=_path(encoder_weights), trust_code=trust_code)
    )


def fit_bags(
    bags: "Sequence[ArrayLike]",
    labels: "ArrayLike",
    *,
    model: Mapping[str, object],
    training: Mapping[str, object] | None = None,
    validation: float = 0.15,
) -> "FittedModel":
    """Train on arrays of (instances, features). `model` and `training` are as in a study file.

    The share `validation` of the bags chooses the epoch, and calibrates.
    """
    from slidegate.training import arrays

    settings = {"model": model, "training": training or {}, "split": {"validation": validation}}
    try:
        return arrays.fit(bags, labels, arrays.Settings.model_validate(settings))
    except ValidationError as error:
        raise InputError("\n".join(problems_of(error))) from None


@contextmanager
def _contained() -> Iterator[None]:
    """Call out to no one, and leave the caller's environment and MLflow settings as they were."""
    quiet = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    with environment(SWITCHES | quiet), mlflow_settings_kept():
        yield


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser().absolute()
