"""Predicts from slide files with a packaged model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from slidegate import progress
from slidegate.cohorts.matching import slide_id_of
from slidegate.errors import InputError
from slidegate.features.bags import Bag
from slidegate.features.embedding import SlideInput
from slidegate.features.extractor import Extractor
from slidegate.features.imports import import_features, require_alike
from slidegate.features.recipes import published_weights
from slidegate.features.store import OK, Extraction, Weights
from slidegate.features.tissue import TISSUE_FILE
from slidegate.files import file_digest
from slidegate.hardware import best_device
from slidegate.inference.card import ENCODER_FILE, REFERENCE_FILE, Card
from slidegate.inference.familiarity import Reference, summary_of
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint
from slidegate.slides.problems import SlideProblem
from slidegate.training.examples import BagSource, Examples, HeldBag
from slidegate.training.scoring import probabilities_of


class Predictor:
    def __init__(self, folder: Path, encoder_weights: Path | None = None) -> None:
        """`encoder_weights` serves a model that does not carry its encoder."""
        self.folder, self.card, self._encoder_weights = folder, Card.read(folder), encoder_weights
        card = self.card
        blueprint = Blueprint(
            scheme=card.decider.scheme,
            settings=card.model,
            features=card.features,
            context=card.context,
        )
        self._members = [
            Classifier.load(blueprint, folder / m).to(best_device()) for m in card.members
        ]
        self._reference = Reference.load(folder / REFERENCE_FILE)

    def predict(
        self, paths: Sequence[Path], *, mpp: float | None = None, context: Path | None = None
    ) -> pd.DataFrame:
        """Return a row per file: slide_id, status, each task's class and probabilities, reason.

        A model trained on imported features takes feature files and, if it had them, a
        `context` folder with files of the same names at the lower magnification.
        """
        if self.card.extraction:
            outcomes = self._embedded(self.card.extraction, paths, mpp)
        else:
            outcomes = (self._imported(path, context) for path in paths)
        rows = []
        for path, outcome in zip(progress.track("Predicting", paths), outcomes, strict=True):
            name = slide_id_of(path.name)
            if isinstance(outcome, SlideProblem):
                rows.append({"slide_id": name, "status": outcome.status, "reason": outcome.message})
            else:
                scores = self.score({name: HeldBag(outcome)}).loc[name].to_dict()
                rows.append({"slide_id": name, "status": OK, "reason": ""} | scores)
        return pd.DataFrame(rows, columns=["slide_id", "status", *self.score({}), "reason"])

    def score(self, bags: Mapping[str, BagSource]) -> pd.DataFrame:
        """Return a row per slide id: classes, probabilities, `distance` and `unfamiliar`.

        The distance is from the training data, and a slide is unfamiliar when it is above 1.
        """
        patients = np.arange(len(bags))
        examples = Examples(list(bags.values()), {}, patients, self.card.model.magnification)
        members = [probabilities_of(member, examples) for member in self._members]
        means = {task: np.mean([own[task] for own in members], axis=0) for task in members[0]}
        table = self.card.decider.table(means, pd.Index(bags, name="slide_id", dtype=str))
        summaries = np.array([summary_of(examples.load(row)) for row in range(len(bags))])
        distances = self._reference.distances(summaries.reshape(-1, self.card.features))
        return table.assign(distance=distances, unfamiliar=distances > 1)

    def _embedded(
        self, extraction: Extraction, paths: Iterable[Path], mpp: float | None
    ) -> Iterator[Bag | SlideProblem]:
        slides = [SlideInput.at(path, mpp) for path in paths]
        for embedded in self._extractor.embed(slides):
            yield embedded.problem or Bag.of(embedded.arrays)

    def _imported(self, path: Path, context: Path | None) -> Bag | SlideProblem:
        try:
            found = import_features(path, context and context / path.name)
        except SlideProblem as problem:
            return problem
        assert self.card.imported is not None
        require_alike(self.card.imported, found.provenance, path.name, "the model was trained on")
        return Bag.of(found.arrays)

    @cached_property
    def _extractor(self) -> Extractor:
        extraction = self.card.extraction
        assert extraction is not None
        weights = self.folder / ENCODER_FILE
        if not weights.exists():
            weights = self._encoder_weights or published_weights(extraction.encoder.recipe)
            if file_digest(weights) != extraction.encoder.weights_sha256:
                raise InputError(
                    f"{weights} is not the {extraction.encoder.name} that the model was trained "
                    f"with (SHA-256 {extraction.encoder.weights_sha256}). Give that file as "
                    "`encoder.weights`."
                )
        return Extractor(extraction, Weights(weights, self.folder / TISSUE_FILE))
