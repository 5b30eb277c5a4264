import json
from pathlib import Path

import numpy as np
import pytest

from slidegate.errors import InputError
from slidegate.inference.card import CARD_FILE, Card
from slidegate.inference.familiarity import fit_reference
from slidegate.inference.predictor import Predictor
from slidegate.training.examples import HeldBag
from tests.support import bags
from tests.support.packages import package


@pytest.fixture
def folder(tmp_path):
    return package(tmp_path, [bags.classifier()], [bags.bag(20, seed) for seed in range(40)])


def cohort(random, count, mixing):
    """Slides that vary in a few ways, with noise on top."""
    return random.normal(size=(count, 5)) @ mixing + random.normal(size=(count, mixing.shape[1]))


@pytest.mark.parametrize("patients", [2, 6, 20, 200])
def test_few_new_slides_of_the_same_kind_are_flagged_whatever_the_cohorts_size(patients):
    random = np.random.default_rng(0)
    mixing = 2 * random.normal(size=(5, 100))
    references = [fit_reference(cohort(random, patients, mixing))[0] for _ in range(10)]
    new = cohort(random, 500, mixing)
    assert np.mean([reference.distances(new) > 1 for reference in references]) < 0.03


def test_a_shift_that_the_cohort_never_shows_is_flagged_though_each_feature_is_in_range():
    random = np.random.default_rng(0)
    mixing = 2 * random.normal(size=(5, 100))
    reference, percentiles = fit_reference(cohort(random, 200, mixing))
    new = cohort(random, 500, mixing)
    assert np.median(reference.distances(new)) == pytest.approx(percentiles[50], rel=0.05)
    assert (reference.distances(new + 0.5 * new.std(axis=0)) > 1).all()


def test_identical_training_slides_give_finite_distances():
    reference, _ = fit_reference(np.ones((20, 4)))
    assert (reference.distances(np.array([[1.0] * 4, [2.0] * 4])) > 1).tolist() == [False, True]


def test_scores_come_by_slide_with_the_flag(folder):
    predictor = Predictor(folder)
    given = {"007": HeldBag(bags.bag(20, 99)), "odd": HeldBag(bags.bag(9, shift=3))}
    table = predictor.score(given)
    assert table["unfamiliar"].to_dict() == {"007": False, "odd": True}
    alone = predictor.score({"odd": given["odd"]})
    assert alone.loc["odd", "idh_mutant"] == pytest.approx(table.loc["odd", "idh_mutant"], abs=1e-6)
    assert list(predictor.score({})) == list(table)


def test_a_newer_or_damaged_card_is_refused_clearly(folder):
    card = json.loads((folder / CARD_FILE).read_text())
    (folder / CARD_FILE).write_text(json.dumps(card | {"format_version": 3, "novel": 1}))
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        Card.read(folder)
    for text in ["{", "[]", "{}", json.dumps(card | {"members": 3})]:
        (folder / CARD_FILE).write_text(text)
        with pytest.raises(InputError, match="damaged"):
            Card.read(folder)


def test_a_card_of_format_1_still_opens():
    """Registered models outlive releases. If this fails, do not edit the stored card."""
    card = Card.read(Path(__file__).with_name("format-1"))
    assert (card.extraction.tiles.mpp, card.extraction.encoder.name) == ([1, 2], "resnet18")
    assert list(card.decider.outputs) == ["lesion", "benign"]
