"""The paper's equations, against cases worked out on paper or in plain loops."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from slidegate.models.batch import Layout
from slidegate.models.layers import AttentionPool, self_attention
from slidegate.models.m3c2.confidence import tile_confidence, top_count, top_overlap
from slidegate.models.m3c2.fusion import disentanglement_loss
from slidegate.models.m3c2.graph import LabelGraph, co_occurrence, label_correlation_loss
from slidegate.models.m3c2.modulation import modulate, perpendicular
from tests.support import bags


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("full", [5 / (10 + 6 + 13), 1 / (4 + 2 + 5)]),
        ("v1", [5 / (6 + 13), 1 / (2 + 5)]),
        ("v2", [5 / 10, 1 / 4]),
    ],
)
def test_eq_1_is_the_shared_distance_over_the_independent_ones(form, expected):
    # A bag of two tiles, then a bag of one.
    shared_m = tensor([[0.0, 0], [0, 0], [0, 0]])
    own_m = tensor([[0.0, 6], [0, 0], [2, 0]])
    shared_h = tensor([[0.0, 0], [-5, 0], [1, 0]])
    own_h = tensor([[0.0, 0], [8, 0], [6, 0]])
    loss = disentanglement_loss([shared_m, own_m, shared_h, own_h], Layout.of([2, 1]), form)
    assert loss.tolist() == pytest.approx(expected)


def test_eq_2_pools_each_bag_by_its_own_softmax():
    torch.manual_seed(0)
    pool, tiles = AttentionPool(4), 3 * torch.randn(5, 4)
    pooled, weights = pool(tiles, Layout.of([3, 2]))
    v, w, f = pool.v.weight.detach().numpy(), pool.w.weight.detach().numpy()[0], tiles.numpy()
    assert v.shape == (128, 4)
    for number, rows in enumerate([[0, 1, 2], [3, 4]]):
        raised = [math.exp(w @ np.tanh(v @ f[n])) for n in rows]
        a = [value / sum(raised) for value in raised]
        assert weights[rows].tolist() == pytest.approx(a, abs=1e-6)
        z = sum(share * f[n] for share, n in zip(a, rows, strict=True))
        assert pooled[number].tolist() == pytest.approx(z, abs=1e-5)


def test_eq_3_mixes_markers_tile_by_tile_and_keeps_a_residual():
    graph = LabelGraph(2, alpha=0.1)
    graph.weights.weight.data = tensor([[1.0, 2], [0, -1]])  # (x, y) becomes (x + 2y, -y).
    nodes = tensor([[[1.0, 0], [0, 2]], [[0, 1], [2, -4]]])
    # A F is (1, 0.5), (1, 0) and (0.5, 1), (2, -3).
    # After W and ReLU it is (2, 0), (1, 0) and (2.5, 0), (0, 3).
    expected = [[[1.1, 0], [0.1, 1.8]], [[0.25, 0.9], [1.8, -3.3]]]
    torch.testing.assert_close(graph(nodes, tensor([[1, 0.5], [0.5, 1]])), tensor(expected))


def test_eq_4_averages_the_two_conditional_probabilities():
    patients = tensor([[1, 1, 0], [1, 0, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1]])
    first_second, first_third = (1 / 1 + 1 / 4) / 2, (1 / 2 + 1 / 4) / 2
    expected = [[1, first_second, first_third], [first_second, 1, 0], [first_third, 0, 1]]
    assert co_occurrence(patients).tolist() == expected


def test_eq_4_does_not_read_an_unknown_marker_as_absent():
    patients = tensor([[1, 1, 0], [1, 0, 0], [1, -1, 0], [-1, 1, 0]])
    assert co_occurrence(patients)[0].tolist() == [1, (1 / 2 + 1 / 1) / 2, 0]


def test_eq_5_and_6_are_the_squared_gap_between_cosines_and_co_occurrence():
    pooled = tensor([[[2.0, 0], [3, 4]], [[1, 0], [-5, 0]]])  # Cosines of 0.6 and -1.
    loss = label_correlation_loss(pooled, tensor([[1, 0.5], [0.5, 1]]))
    assert loss.tolist() == pytest.approx([2 * 0.1**2 / 4, 2 * 1.5**2 / 4], abs=1e-6)


def test_eq_7_lets_the_histology_label_choose_which_gradient_yields():
    histology, molecular = (torch.zeros(3, 2, requires_grad=True) for _ in range(2))
    joined = modulate(histology, molecular, tensor([1, 0, -1]), rescale=True)
    joined.backward(tensor([[3.0, 4, 2, 0]] * 3))
    # (2, 0) less its part along (3, 4) is (1.28, -0.96), of length 1.6.
    torch.testing.assert_close(molecular.grad, tensor([[1.6, -1.2], [2, 0], [2, 0]]))
    torch.testing.assert_close(histology.grad, tensor([[3.0, 4], [0, 5], [3, 4]]))


def test_eq_8_and_9_remove_the_part_along_the_guide():
    projected = perpendicular(tensor([[2.0, 0]]), tensor([[3.0, 4]]), rescale=False)
    assert projected[0].tolist() == pytest.approx([1.28, -0.96])


@pytest.mark.parametrize(
    ("gradient", "guide", "expected"),
    [([0.3, 0.7], [0.9, 2.1], [0, 0]), ([0, 0], [1, 2], [0, 0]), ([1, 2], [0, 0], [1, 2])],
    ids=["parallel", "no gradient", "no guide"],
)
def test_rescaling_does_not_blow_up_what_is_left_of_nothing(gradient, guide, expected):
    result = perpendicular(tensor([gradient]).float(), tensor([guide]).float(), rescale=True)
    assert result[0].tolist() == expected


def test_eq_10_shares_the_logit_among_the_tiles():
    shares = tile_confidence(tensor([[1.0, 2], [4, -1]]), tensor([0.25, 0.75]), tensor([2.0, 3]))
    assert shares.tolist() == [0.25 * 8, 0.75 * 5]


def test_eq_11_counts_the_top_tiles_in_common():
    first = tensor([9.0, 8, 7, 1, 2, 3, -1, -2, -3])
    second = tensor([9.0, 1, 7, 8, 2, 3, -3, -2, -1])
    arguments = first, second, Layout.of([6, 3]), tensor([3, 1])
    sharp, exact = top_overlap(*arguments, temperature=1e-3)
    assert exact.tolist() == pytest.approx([2 / 3, 0])
    assert sharp.tolist() == pytest.approx([2 / 3, 0], abs=1e-6)


def test_descending_the_smooth_overlap_raises_the_exact_one():
    torch.manual_seed(0)
    scores, layout = torch.randn(2, 8 * 90, requires_grad=True), Layout.of([90] * 8)
    optimiser, overlaps = torch.optim.SGD([scores], lr=30), []
    for _ in range(50):
        smooth, exact = top_overlap(*scores, layout, torch.full((8,), 30))
        optimiser.zero_grad()
        (1 - smooth).sum().backward()
        optimiser.step()
        overlaps.append(exact.mean().item())
    assert overlaps[0] == pytest.approx(1 / 3, abs=0.05)
    assert overlaps[-1] > 0.6


def test_the_smooth_overlap_follows_the_exact_one_under_peaked_attention():
    torch.manual_seed(0)
    peaked, arguments = (3 * torch.randn(900)).exp(), (Layout.of([900]), tensor([300]))
    assert top_overlap(peaked, peaked, *arguments)[0] > 0.8
    assert top_overlap(peaked, 1 / peaked, *arguments)[0] < 0.3


@pytest.mark.parametrize(
    ("epoch", "expected"), [(0, [800, 1]), (9, [800, 1]), (10, [680, 1]), (25, [578, 1])]
)
def test_eq_12_shrinks_a_third_of_the_bag_every_ten_epochs(epoch, expected):
    assert top_count(tensor([2400, 1]), epoch).tolist() == expected


def test_the_model_pairs_idh_wildtype_with_nmp_present_at_the_epochs_count():
    model, seen = bags.classifier(), {}
    for task in ("idh", "nmp"):
        model.model.pools.of(task).register_forward_hook(
            lambda _, inputs, outputs, task=task: seen.update({task: (inputs[0], outputs[1])})
        )
    taught = bags.targets(1)
    output = model(bags.batch(120), type(taught)(taught.labels, epoch=10))
    tops = []
    for task, row in (("idh", 0), ("nmp", 1)):
        head, (tiles, attention) = model.model.heads.of(task), seen[task]
        shares = attention * (tiles @ head.weight[row])
        logit = output.logits[task][0, row]
        assert (shares.sum() + head.bias[row]).item() == pytest.approx(logit.item(), abs=1e-5)
        tops.append(set(shares.topk(34).indices.tolist()))
    assert output.terms["top_overlap"].item() == pytest.approx(len(tops[0] & tops[1]) / 34)


@pytest.mark.parametrize("lengths", [[3, 1, 5], [3, 300, 1]], ids=["padded", "bag by bag"])
def test_attention_is_exact_and_stays_inside_each_bag(lengths):
    qkv = np.random.default_rng(0).normal(size=(sum(lengths), 3, 2, 4)).astype(np.float32)
    expected = np.zeros((len(qkv), 2, 4))
    for rows in np.split(np.arange(len(qkv)), np.cumsum(lengths)[:-1]):
        for head in range(2):
            query, key, value = (qkv[rows, part, head] for part in range(3))
            weights = np.exp(query @ key.T / math.sqrt(4))
            expected[rows, head] = weights / weights.sum(axis=1, keepdims=True) @ value
    np.testing.assert_allclose(self_attention(tensor(qkv), Layout.of(lengths)), expected, atol=1e-5)
