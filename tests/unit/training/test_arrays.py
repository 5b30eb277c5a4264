import numpy as np
import pytest
import torch

from slidegate.api import fit_bags
from slidegate.errors import InputError
from slidegate.features.bags import Bag
from slidegate.models.batch import Batch

MODEL = {"name": "multi_attention", "width": 32}
TRAINING = {"epochs": 12, "batch_size": 8, "learning_rate": 0.005, "feature_dropout": 0}
TRAINING |= {"patience": None}


def bags_of(count, seed):
    """Every second bag holds a witness, in its first row."""
    random = np.random.default_rng(seed)
    bags = [random.normal(size=(random.integers(2, 9), 6)) for _ in range(count)]
    for bag in bags[1::2]:
        bag[0, :3] += 4
    return bags, ["no", "yes"] * (count // 2)


@pytest.fixture(scope="module")
def fitted():
    return fit_bags(*bags_of(120, 0), model=MODEL, training=TRAINING)


def test_it_finds_the_witness_in_new_bags(fitted):
    bags, labels = bags_of(40, 1)
    assert (fitted.predict(bags) == labels).mean() >= 0.95
    attention = [fitted.attention(bag) for bag in bags[1::2]]
    assert list(attention[0]) == ["layer 1", "layer 2", "layer 3"]
    assert np.mean([own["layer 3"].argmax() == 0 for own in attention]) >= 0.9


def test_the_model_is_the_papers_equations_without_dropout_at_evaluation(fitted):

    model, tiles = fitted.classifier.model.cpu().eval(), torch.randn(5, 6)
    output = model(Batch.of([Bag(tiles.numpy())]))
    summed = 0
    for number, (layer, pool) in enumerate(zip(model.layers, model.pools, strict=True), start=1):
        linear = getattr(layer, "tile", layer)
        tiles = (tiles @ linear.weight.T + linear.bias).relu()
        weights = ((tiles @ pool.v.weight.T + pool.v.bias).tanh() @ pool.w.weight[0]).softmax(0)
        assert torch.allclose(output.attention[f"layer {number}"], weights, atol=1e-5)
        summed = summed + weights @ tiles
    assert torch.allclose(output.logits["label"][0], model.heads[0](summed), atol=1e-4)


@pytest.mark.parametrize("bad", [np.zeros((0, 6)), np.zeros((2, 5)), np.full((2, 6), np.nan)])
def test_a_bad_bag_is_named(fitted, bad):
    with pytest.raises(InputError, match="Bag 1 must be finite numbers"):
        fitted.probabilities([np.zeros((2, 6)), bad])


@pytest.mark.parametrize("labels", [[0, 1], [1] * 6])
def test_bad_labels_are_refused(labels):
    with pytest.raises(InputError, match="one label for each of the 6 bags"):
        fit_bags(bags_of(6, 0)[0], labels, model=MODEL, training=TRAINING)


@pytest.mark.parametrize("missing", [np.nan, None, "", "NA"])
def test_a_missing_label_is_no_class(missing):
    with pytest.raises(InputError, match="These bags have no label: 21, 22, 23"):
        fit_bags(bags_of(24, 0)[0], ["wt", "mut", "mut"] * 7 + [missing] * 3, model=MODEL)


@pytest.mark.parametrize(
    "labels",
    [np.arange(30, 70), np.arange(120) % 20 + 50, np.arange(40) % 4 / 2, list(map(str, range(40)))],
    ids=["ages", "repeated ages", "fractions", "ids"],
)
def test_measurements_are_not_taken_for_classes(labels):
    with pytest.raises(InputError, match=r"look like measurements|too few to learn from"):
        fit_bags(bags_of(len(labels), 0)[0], labels, model=MODEL, training=TRAINING)


@pytest.mark.parametrize("classes", [[2, 3, 4], [False, True], np.arange(12.0)])
def test_numbered_classes_are_classes(classes):
    labels = np.resize(classes, 48)
    fitted = fit_bags(bags_of(48, 0)[0], labels, model=MODEL, training={"epochs": 1})
    assert list(fitted.classes) == list(classes)


@pytest.mark.parametrize(
    ("model", "training", "message"),
    [
        ({"name": "abmil", "pooling": "mean"}, {}, "model.pooling changes nothing in abmil"),
        ({"name": "logistic", "column": "site"}, {}, "model.column needs a study"),
        (MODEL, {"repeats": 3}, "training.repeats needs a study"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(model, training, message):
    with pytest.raises(InputError, match=message):
        fit_bags(*bags_of(6, 0), model=model, training=training)


def test_settings_are_checked_as_a_studys_are():
    with pytest.raises(InputError, match="training: unknown key 'epoch'"):
        fit_bags(*bags_of(6, 0), model=MODEL, training={"epoch": 1})
