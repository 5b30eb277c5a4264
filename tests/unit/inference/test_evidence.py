import numpy as np
import pytest
import torch

from slidegate.inference.evidence import bag_rows, tile_maps
from slidegate.models.batch import Batch
from slidegate.study.learning import MODEL_NAMES
from tests.support import bags

CLASSES = {"idh": "mutant", "diagnosis": "astrocytoma_low"}
NAMES = set(MODEL_NAMES) - {"constant"}
ALONE = {"m3c2", "minet_max", "transmil"}


def frozen(name):
    return bags.classifier(name=name).eval().requires_grad_(False)


def margin(model, bag):
    logits = model(Batch.of([bag])).logits["diagnosis"][0]
    return float(logits[2] - logits[[0, 1, 3]].mean())


@pytest.mark.parametrize("name", sorted(NAMES - ALONE))
def test_the_shares_add_up_to_the_score_but_for_a_constant(name):
    model, rests, margins = frozen(name), [], []
    for seed in range(4):
        bag = bags.bag(11 + seed, seed, shift=seed)
        _, diagnosis, *_ = tile_maps([model], bag, CLASSES)
        assert (diagnosis.label, diagnosis.kind) == ("diagnosis: astrocytoma_low", "share")
        margins.append(margin(model, bag))
        rests.append(margins[-1] - diagnosis.values.mean())
    assert np.ptp(rests) < 1e-3 * np.ptp(margins)


@pytest.mark.parametrize("name", sorted(ALONE))
def test_a_model_whose_score_does_not_split_scores_each_tile_alone(name):
    model, bag = frozen(name), bags.bag(600)
    _, diagnosis = tile_maps([model], bag, CLASSES)
    assert diagnosis.kind == "alone"
    alone = [margin(model, bag_rows(bag, np.array([row]))) for row in (0, 170, 599)]
    assert diagnosis.values[[0, 170, 599]] == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("name", sorted(NAMES))
def test_chunks_change_nothing_even_when_one_holds_all_the_attention(name, monkeypatch):
    model, bag = frozen(name), bags.bag(90)
    bag.features[17] = 30
    for label, parameter in model.named_parameters():
        if label.endswith(".w.weight"):
            parameter *= 50
    whole = tile_maps([model], bag, CLASSES)
    monkeypatch.setattr("slidegate.inference.evidence._CHUNK", 7)
    chunked = tile_maps([model], bag, CLASSES)
    for one, other in zip(whole, chunked, strict=True):
        assert other.values == pytest.approx(one.values, rel=1e-3, abs=1e-5)


def test_each_attention_layer_has_a_map_that_is_the_mean_over_members():
    first, second, bag = frozen("multi_attention"), frozen("multi_attention"), bags.bag(20)
    for parameter in second.parameters():
        parameter *= 2
    layers = tile_maps([first, second], bag, CLASSES)[2:]
    assert [own.label for own in layers] == [f"layer {n}: attention" for n in (1, 2, 3)]
    for own in layers:
        weights = torch.stack([m(Batch.of([bag])).attention[own.name] for m in (first, second)])
        assert own.values == pytest.approx(20 * weights.mean(dim=0).numpy(), rel=1e-4)
