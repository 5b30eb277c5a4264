"""Where each term of the loss sends its gradient."""

import re

import pytest
import torch

from tests.support import bags

MARKERS = ["idh", "codel", "cdkn"]
MOLECULAR = {"fusion.inputs", "fusion.S_m", "fusion.I_m", "fusion.molecular"}
HISTOLOGY = {"fusion.inputs", "fusion.S_h", "fusion.I_h", "fusion.histology", "stages.nmp"}
LINKED = MOLECULAR | {"graph"} | {f"stages.{task}" for task in MARKERS}
POOLS = {f"pools.{task}" for task in MARKERS}


def part_of(name):
    names = {
        "second_layers": ["S_m", "I_m", "S_h", "I_h"],
        "projections": ["molecular", "histology"],
    }
    if found := re.match(r"fusion\.(second_layers|projections)\.(\d)", name):
        return f"fusion.{names[found[1]][int(found[2])]}"
    if found := re.match(r"(stages|pools|heads)\.(\d)", name):
        return f"{found[1]}.{[*MARKERS, 'nmp'][int(found[2])]}"
    return "fusion.inputs" if name.startswith("fusion") else name.split(".")[0]


def step(taught=None, **settings):
    model = bags.classifier(**settings)
    return model, bags.loss_terms(model, bags.batch(9, 6, 12, 7), taught or bags.targets(4))


def reached(model, loss):
    return {part_of(name) for name, value in bags.gradients(model, loss).items() if value.any()}


@pytest.mark.parametrize(
    ("term", "parts"),
    [
        ("idh", LINKED | {"pools.idh", "heads.idh"}),
        # No tumour here has both, so the graph has no edge from 1p/19q to CDKN.
        ("codel", LINKED - {"stages.cdkn"} | {"pools.codel", "heads.codel"}),
        ("cdkn", LINKED | {"pools.cdkn", "heads.cdkn"}),
        ("nmp", HISTOLOGY | {"pools.nmp", "heads.nmp"}),
        ("diagnosis", LINKED | HISTOLOGY | POOLS | {"pools.nmp", "summaries", "diagnosis_head"}),
        ("disentanglement", {f"fusion.{name}" for name in ("inputs", "S_m", "I_m", "S_h", "I_h")}),
        ("label_correlation", LINKED | POOLS),
        ("confidence", LINKED | HISTOLOGY | {"pools.idh", "heads.idh", "pools.nmp", "heads.nmp"}),
    ],
)
def test_a_term_reaches_its_parts_and_no_others(term, parts):
    model, terms = step()
    assert reached(model, terms[term]) == parts


@pytest.mark.parametrize("count", [1, 2, 3])
def test_without_the_graph_a_marker_trains_the_stages_up_to_its_own(count):
    model, terms = step(graph_alpha=0)
    stages = {part for part in reached(model, terms[MARKERS[count - 1]]) if "stages" in part}
    assert stages == {f"stages.{task}" for task in MARKERS[:count]}


@pytest.mark.parametrize(
    "name",
    ["m3c2", "multi_attention", "abmil", "clam", "transmil", "minet_max", "minet_mean", "logistic"],
)
def test_every_parameter_is_trained(name):
    model, terms = step(name=name)
    assert [
        n for n, value in bags.gradients(model, terms["total"]).items() if not value.any()
    ] == []


@pytest.mark.parametrize(
    ("modulation", "nmp", "yields"),
    [
        ("guided", 1, {"molecular"}),
        ("guided", 0, {"histology"}),
        ("guided", -1, set()),
        ("unscaled", 1, {"molecular"}),
        ("unguided", 1, {"histology"}),
        ("unguided", -1, {"histology"}),
    ],
)
def test_modulation_edits_one_branch_and_leaves_the_head(modulation, nmp, yields):
    taught = bags.targets(4, nmp=[nmp] * 4)
    plain, edited = (
        bags.gradients(model, terms["diagnosis"])
        for model, terms in (step(taught, modulation=mode) for mode in ("none", modulation))
    )
    changed = {part_of(n) for n in plain if not torch.allclose(plain[n], edited[n], atol=1e-7)}
    assert {side for side in ("molecular", "histology") if f"fusion.{side}" in changed} == yields
    assert "diagnosis_head" not in changed


def test_a_task_without_labels_has_no_loss_and_no_gradient():
    model, terms = step(bags.targets(4, codel=[-1] * 4))
    assert terms["codel"] == 0
    assert "heads.codel" not in reached(model, terms["total"])
    assert terms["total"].isfinite()


@pytest.mark.parametrize("name", ["m3c2", "clam"])
def test_a_slide_without_labels_changes_no_tasks_gradient(name):
    model = bags.classifier(name=name)
    masked = {task: [*values, -1] for task, values in bags.TUMOURS.items()}
    without = bags.loss_terms(model, bags.batch(9, 6, 12, 7), bags.targets(4))
    added = bags.loss_terms(model, bags.batch(9, 6, 12, 7, 20), bags.targets(5, **masked))
    for task in bags.TUMOURS:
        torch.testing.assert_close(*(bags.gradients(model, t[task]) for t in (without, added)))
    if name == "clam":
        torch.testing.assert_close(5 * added["instances"], 4 * without["instances"])
