"""Slidegate in a notebook: open a study, embed a slide, load a model, and predict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from slidegate.backends.pyfunc import mlflow_settings_kept
from slidegate.errors import InputError
from slidegate.features.bags import Features
from slidegate.inference.card import Card
from slidegate.predicting.open_model import OpenModel, Options, Tables
from slidegate.runtime.privacy import SWITCHES, environment
from slidegate.slides.units import Integers
from slidegate.steps.embed.feature_sets import feature_sets
from slidegate.study.base import problems_of
from slidegate.study.loading import load_study
from slidegate.study.schema import FULL
from slidegate.study.workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from slidegate.features.extractor import Extractor
    from slidegate.training.arrays import FittedModel

__all__ = ["Embedding", "Model", "Study", "Tables", "fit_bags", "load_model", "open_study"]

Location = str | PathLike[str]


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

    def predict(
        self,
        slides: Location | Iterable[Location],
        *,
        out: Location | None = None,
        heatmaps: bool = True,
        mpp: float | None = None,
        patients: Location | None = None,
        context: Location | None = None,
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
        )
        return self._opened.predict([fspath(given) for given in inputs], options)

    def close(self) -> None:
        self._opened.close()


class Study:
    def __init__(self, location: Location, overrides: Iterable[str] = ()) -> None:
        self._workspace = Workspace.at(fspath(location))
        self.folder: Path = self._workspace.folder
        self.settings = load_study(self._workspace.study_file, list(overrides))

    def champion(self) -> Model:
        return self.model(None)

    @environment(SWITCHES)
    def model(self, uri: str | None) -> Model:
        """Load a model from the study's MLflow store, such as "models:/glioma/2"."""
        with mlflow_settings_kept():
            return Model(OpenModel.of_study(self.settings, self._workspace, uri))

    @environment(SWITCHES)
    def embed(self, slide: Location, *, mpp: float | None = None) -> Embedding:
        """Tile and embed a local slide with the study's settings. Nothing is stored."""
        from slidegate.features.embedding import SlideInput

        source = SlideInput.at(Path(slide).expanduser(), mpp)
        (embedded,) = self._extractor.embed([source])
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

    @cached_property
    def _extractor(self) -> "Extractor":
        from slidegate.features.extractor import Extractor

        features = feature_sets(self.settings, self._workspace)[FULL]
        if features.extraction is None or features.weights is None:
            raise InputError(f"'{self.settings.name}' imports its features, so it embeds nothing.")
        return Extractor(features.extraction, features.weights)


def open_study(location: Location, *overrides: str) -> Study:
    """Open a study by its folder or its study.yaml. Overrides are as for `--set`."""
    return Study(location, overrides)


@environment(SWITCHES)
def load_model(uri: Location, *, encoder_weights: Location | None = None) -> Model:
    """Load a model without a study: from its folder, or by a URI that MLflow is set up to find."""
    return Model(OpenModel(fspath(uri), encoder_weights=_path(encoder_weights)))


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


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser().absolute()
