"""Predicts from bags, slide files or feature files with a packaged model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slidegate.errors import InputError
from slidegate.features.bags import Bag, at_magnification
from slidegate.features.embedding import Embedded, SlideInput
from slidegate.features.extractor import Extractor
from slidegate.features.imports import import_features, require_alike
from slidegate.features.store import OK
from slidegate.inference.card import REFERENCE_FILE, Card, weights_of
from slidegate.inference.evidence import bag_rows, tile_maps
from slidegate.inference.familiarity import Reference, summary_of
from slidegate.inference.places import Places, embedded_places, imported_places
from slidegate.inference.results import Row, disagrees, failed
from slidegate.models.classifier import Classifier
from slidegate.models.interface import Blueprint
from slidegate.runtime.hardware import best_device
from slidegate.slides.maps import SlideMaps
from slidegate.slides.outline_choice import OutlineFile
from slidegate.slides.problems import SlideProblem
from slidegate.training.examples import BagSource, Examples, HeldBag
from slidegate.training.scoring import probabilities_of


@dataclass(frozen=True)
class Examined:
    """The prediction for one slide, and what a report on it needs."""

    row: Row
    embedded: Embedded | None = None
    """The slide's tiles and features. None if a feature file was given."""
    bag_tiles: int = 0
    """How many tiles the prediction rests on."""
    maps: SlideMaps | None = None
    """The tile maps, if they were asked for and it is known where the tiles lie."""


class Predictor:
    """A packaged model, loaded from its folder."""

    def __init__(self, folder: Path, encoder_weights: Path | None = None) -> None:
        """`encoder_weights` is the encoder's file, for a model that does not carry it."""
        self.folder, self.card, self._encoder_weights = folder, Card.read(folder), encoder_weights
        card = self.card
        blueprint = Blueprint(
            scheme=card.decider.scheme,
            settings=card.model,
            features=card.features,
            context=card.context,
            code=card.code,
        )
        self._members = [
            Classifier.load(blueprint, folder / member).to(best_device()).requires_grad_(False)
            for member in card.members
        ]
        self._reference = Reference.load(folder / REFERENCE_FILE)

    def prepare(self) -> None:
        """Load now what `examine` would load on first use."""
        if extraction := self.card.extraction:
            _ = self._extractor.encoder, extraction.tissue and self._extractor.sorter

    def score(self, bags: Mapping[str, BagSource]) -> pd.DataFrame:
        """Return a row per slide id: classes, probabilities, `distance` and `unfamiliar`.

        The distance is from the training data, and a slide is unfamiliar when it is above 1.
        """
        patients = np.arange(len(bags))
        examples = Examples(list(bags.values()), {}, patients, self.card.model.magnification)
        members = [probabilities_of(member, examples) for member in self._members]
        means = {
            task: np.mean([probabilities[task] for probabilities in members], axis=0)
            for task in members[0]
        }
        table = self.card.decider.table(means, pd.Index(bags, name="slide_id", dtype=str))
        summaries = np.array([summary_of(examples.load(row)) for row in range(len(bags))])
        distances = self._reference.distances(summaries.reshape(-1, self.card.features))
        return table.assign(distance=distances, unfamiliar=distances > 1)

    def examine(
        self,
        path: Path,
        *,
        mpp: float | None = None,
        context: Path | None = None,
        outline: OutlineFile | None = None,
        maps: bool = False,
    ) -> Examined:
        """Score a slide or, if the model was trained on imported features, a feature file.

        Maps cover all the tissue. The scores come from the capped bag either way, as in training.
        """
        if self.card.imported:
            try:
                found = import_features(path, context)
                require_alike(self.card.imported, found.provenance, path.name, "the model knows")
            except InputError as error:
                status = error.status if isinstance(error, SlideProblem) else "unreadable"
                return Examined(failed(status, str(error)))
            in_bag = np.zeros(len(found.arrays["features"]), bool)
            in_bag[found.rows_within(self.card.imported_limit)] = True
            places = imported_places(found, mpp) if maps else None
            return self._examine(found.arrays | {"in_bag": in_bag}, places)
        (embedded,) = self._extractor.embed([SlideInput.at(path, mpp, outline)], whole=maps)
        loss = vars(embedded.survey.loss) if embedded.survey else {}
        if problem := embedded.problem:
            return Examined(failed(problem.status, problem.message) | loss, embedded)
        places = embedded_places(embedded, self.card.model.magnification) if maps else None
        examined = self._examine(embedded.arrays, places)
        return replace(examined, row=examined.row | loss, embedded=embedded)

    def _examine(self, arrays: Mapping[str, NDArray[Any]], places: Places | None) -> Examined:
        card, whole = self.card, Bag.of(arrays)
        bag = bag_rows(whole, np.flatnonzero(arrays["in_bag"])) if "in_bag" in arrays else whole
        table = self.score({"": HeldBag(bag)})
        table = table.assign(disagrees=disagrees(card.decider, table), status=OK, reason="")
        (row,) = table.to_dict("records")
        maps = None
        if places:
            classes = {task: row[task] for task in card.decider.thresholds}
            read = at_magnification(whole, card.model.magnification)
            maps = SlideMaps(*places, tile_maps(self._members, read, classes))
        return Examined(row, bag_tiles=len(bag.features), maps=maps)

    @cached_property
    def _extractor(self) -> Extractor:
        extraction = self.card.extraction
        assert extraction is not None
        return Extractor(extraction, weights_of(extraction, self.folder, self._encoder_weights))
