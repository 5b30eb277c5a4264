import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slidegate.errors import SlidegateError
from slidegate.models.interface import Output
from slidegate.training import examples as examples_module
from slidegate.training.loop import Trainer
from slidegate.training.objective import Objective, balancing_weights, cancelled_weights
from slidegate.training.replay import filled_layout
from slidegate.training.scoring import logits_of, probabilities_of, validation_metrics
from tests.support import bags

VALIDATION = bags.examples(8, seed=1)


def trainer(model=None, examples=None, **settings):
    blueprint = bags.blueprint(**model or {})
    return Trainer(blueprint, bags.training(**settings), examples or bags.examples(8))


def test_a_seeded_run_keeps_its_loss_curve_and_learns():
    model, record = trainer(examples=bags.examples(16), epochs=4).fit(VALIDATION)
    curve = [epoch["train/loss"] for epoch in record.history]
    assert curve == pytest.approx([6.1558, 5.2641, 5.0096, 4.6050], rel=2e-3)
    unseen = bags.examples(20, seed=2)
    assert validation_metrics(logits_of(model, unseen), unseen)["auroc"] > 0.9


def test_cross_entropy_weighs_classes_alike_and_masks_the_unknown():
    labels = bags.labels(5) | {"idh": np.array([0, 0, 0, 1, -1])}
    objective = Objective(bags.classifier(), labels, batch_size=5)
    output = Output({"idh": torch.tensor([[0.8, 0.2]] * 5).log()})
    shares = objective.shares([0, 1, 2, 3, 4], [0, 1, 2, 3, 4])
    loss = objective.terms(output, {"idh": torch.tensor(labels["idh"])}, shares)["idh"]
    assert loss.item() == pytest.approx(-(math.log(0.8) + math.log(0.2)) / 2)


def test_the_logits_make_up_for_the_weights_that_a_small_step_cancels():
    labels = np.array([0] * 80 + [1] * 20 + [-1] * 10)
    weights = balancing_weights(labels, 3)
    odds = [np.exp(cancelled_weights(labels, weights, size)) for size in (1, 4, 500)]
    assert odds[0] == pytest.approx([1, 20 / 80, 1])
    assert 0.5 < odds[1][1] < 0.8
    assert odds[2] == pytest.approx([1, 1, 1])


def test_the_loss_sums_the_terms_with_the_authors_weights():
    terms = bags.loss_terms(bags.classifier(), bags.batch(5, 8, 9, 6), bags.targets(4))
    weights = {"diagnosis": 1, "idh": 1, "codel": 0.3, "cdkn": 0.6, "nmp": 3}
    weights |= {"disentanglement": 1, "label_correlation": 0.1, "confidence": 0.1}
    assert terms["total"].item() == pytest.approx(
        sum(w * terms[n].item() for n, w in weights.items())
    )


def test_splitting_a_step_into_passes_changes_nothing(monkeypatch):
    whole = trainer().run_epoch(0)
    monkeypatch.setitem(examples_module._TILES_PER_PASS, "cpu", 6)
    assert len(bags.examples(4).passes(range(4), torch.device("cpu"))) == 4
    assert trainer().run_epoch(0) == pytest.approx(whole, rel=1e-4)


def test_the_graph_counts_training_patients_not_their_slides():
    labels = bags.labels(4) | {"idh": np.array([1, 1, 1, 1]), "codel": np.array([1, 1, 1, 0])}
    examples = replace(bags.examples(4), labels=labels, patients=np.array([0, 0, 0, 1]))
    assert trainer(examples=examples).classifier.model.adjacency[0, 1] == (1 + 1 / 2) / 2


@pytest.mark.parametrize("averaging", [0, 1])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(averaging, tmp_path):
    def start():
        return trainer({"dropout": 0.2}, feature_dropout=0.1, averaging_epochs=averaging)

    def interrupt(_):
        raise KeyboardInterrupt

    checkpoint, epochs_run = tmp_path / "checkpoint.pt", []
    unbroken, expected = start().fit(VALIDATION)
    with pytest.raises(KeyboardInterrupt):
        start().fit(VALIDATION, checkpoint=checkpoint, on_epoch=interrupt)
    resumed, record = start().fit(
        VALIDATION, checkpoint=checkpoint, on_epoch=lambda r: epochs_run.append(len(r.history))
    )
    assert epochs_run == [2, 3]
    assert record.best_epoch > 0
    assert record.history == expected.history
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_training_stops_when_patience_ends_and_keeps_the_best_epoch():
    reversed_labels = {task: labels[::-1].copy() for task, labels in VALIDATION.labels.items()}
    misleading = replace(VALIDATION, labels=reversed_labels)
    model, record = trainer({"name": "abmil"}, epochs=30, patience=2).fit(misleading)
    assert len(record.history) == record.best_epoch + 3 < 30
    kept = validation_metrics(logits_of(model, misleading), misleading)["loss"]
    assert kept == pytest.approx(record.history[record.best_epoch]["validation/loss"])
    assert kept != pytest.approx(record.history[-1]["validation/loss"])


def test_a_loss_that_turns_nan_says_what_to_do():
    with pytest.raises(SlidegateError, match=r"NaN in epoch 1\. .*training\.learning_rate"):
        trainer(learning_rate=1e30).fit(VALIDATION)


def test_a_last_step_that_breaks_the_model_is_noticed():
    with pytest.raises(SlidegateError, match="NaN"):
        trainer(learning_rate=1e30, epochs=1, batch_size=8).fit(VALIDATION)


def test_a_validation_set_without_one_tasks_labels_still_gives_probabilities():
    validation = replace(VALIDATION, labels=VALIDATION.labels | {"cdkn": np.full(8, -1)})
    model, record = trainer({"name": "abmil"}, epochs=1).fit(validation)
    assert "validation/cdkn_auroc" not in record.history[0]
    assert probabilities_of(model, VALIDATION)["cdkn"].sum(axis=1) == pytest.approx(np.ones(8))


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6))
def test_filling_keeps_the_real_bags_and_gives_shapes_that_depend_on_the_size_alone(lengths):
    layout = filled_layout(tuple(lengths), bags=7, longest=3000)
    size = sum(layout.lengths)
    assert list(layout.lengths[: len(lengths)]) == lengths
    assert min(layout.lengths) > 0
    assert layout.mask.shape == (7, max(3000, size // 8))
    assert size <= 1.125 * (sum(lengths) + 6) + 64
