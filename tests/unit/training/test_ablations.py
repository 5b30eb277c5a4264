"""Each ablation changes what it names, and nothing else."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from slidegate.features.bags import at_magnification
from slidegate.models.batch import Batch
from slidegate.study.overrides import expand_ablations, flattened
from slidegate.study.schema import Study
from tests.support import bags

TASKS = set(bags.TUMOURS)
MARKERS = {"idh", "codel", "cdkn"}
DCC = {"confidence", "top_overlap"}
TERMS = TASKS | DCC | {"disentanglement", "label_correlation"}
# The settings changed, the terms dropped, and the parts whose parameters differ in name or shape.
PAPER = {
    "disentanglement_v1": ({"disentanglement_form": "v1"}, set(), set()),
    "disentanglement_v2": ({"disentanglement_form": "v2"}, set(), set()),
    "no_disentanglement_loss": ({"disentanglement": 0}, {"disentanglement"}, set()),
    "no_graph": ({"graph_alpha": 0}, set(), {"graph"}),
    "no_lc_loss": ({"label_correlation": 0}, {"label_correlation"}, set()),
    "no_dcc_loss": ({"confidence": 0}, DCC, set()),
    "no_modulation": ({"modulation": "none"}, set(), set()),
    "no_guide": ({"modulation": "unguided"}, set(), set()),
    "no_rescaling": ({"modulation": "unscaled"}, set(), set()),
    "low_magnification": ({"magnification": "low"}, set(), {"fusion"}),
    "high_magnification": ({"magnification": "high"}, set(), {"fusion"}),
    "concatenated": ({"fusion": "concatenate"}, {"disentanglement"}, {"fusion"}),
    "added": ({"fusion": "add"}, {"disentanglement"}, {"fusion"}),
    "no_histology_task": ({"without": ["histology"]}, {"nmp", *DCC}, {"heads"}),
    "no_marker_tasks": ({"without": ["marker"]}, {*MARKERS, *DCC, "label_correlation"}, {"heads"}),
    "diagnosis_only": (
        {"without": ["histology", "marker"]},
        TERMS - {"diagnosis", "disentanglement"},
        {"heads"},
    ),
    "conference": (
        {"magnification": "high", "fusion": "concatenate", "pooling": "mean", "modulation": "none"},
        {"disentanglement"},
        {"fusion", "pools"},
    ),
}
READERS = ["abmil", "clam", "transmil", "minet_max", "minet_mean", "logistic"]


def study(**changes):
    cohorts = {"own": {"role": "internal", "table": "own.csv", "slides": "own"}}
    settings = {"name": "study", "labels": "who2021-glioma", "cohorts": cohorts}
    return Study.model_validate(settings | {"model": bags.MODEL} | changes)


@cache
def variants():
    return study(ablations=["paper", "baselines"]).variants()


def changed_settings(name):
    full, own = (dict(flattened(variants()[n].model_dump())) for n in ("full", name))
    return {key: value for key, value in own.items() if value != full[key]}


def build(name):
    return bags.classifier(**variants()[name].model.model_dump())


def terms_of(model, taught=None, edit=lambda bag: bag):
    magnification = model.blueprint.settings.magnification
    slides = [at_magnification(edit(bags.bag(size)), magnification) for size in (9, 14, 12, 17)]
    return bags.loss_terms(model, Batch.of(slides), taught or bags.targets(4))


def same(first, second):
    return all(torch.allclose(first[name], second[name], atol=1e-7) for name in first)


def test_the_suites_hold_exactly_these_variants():
    assert expand_ablations("paper").keys() == PAPER.keys()
    blind = {"site_alone", "grade_alone", "constant"}
    assert expand_ablations("baselines").keys() == {*READERS, *blind}
    assert {name for name, v in variants().items() if not v.model.reads_slides} == blind


@pytest.mark.parametrize("name", PAPER)
def test_an_ablation_changes_its_settings_terms_and_parameters_only(name):
    settings, dropped, parts = PAPER[name]
    assert changed_settings(name) == {f"model.{key}": value for key, value in settings.items()}
    full, ablated = build("full"), build(name)
    assert terms_of(ablated).keys() == TERMS - dropped | {"total"}
    shapes = [{(n, p.shape) for n, p in m.model.named_parameters()} for m in (full, ablated)]
    assert {n.split(".")[0] for n, _ in shapes[0] ^ shapes[1]} == parts


@pytest.mark.parametrize(
    ("name", "values", "gradients"),
    [
        ("disentanglement_v1", {"disentanglement"}, {"disentanglement"}),
        ("disentanglement_v2", {"disentanglement"}, {"disentanglement"}),
        ("no_disentanglement_loss", set(), set()),
        ("no_lc_loss", set(), set()),
        ("no_dcc_loss", set(), set()),
        ("no_modulation", set(), {"diagnosis"}),
        ("no_guide", set(), {"diagnosis"}),
        ("no_rescaling", set(), {"diagnosis"}),
    ],
)
def test_from_the_same_seed_the_other_terms_and_gradients_stay(name, values, gradients):
    full, ablated = build("full"), build(name)
    before, after = terms_of(full), terms_of(ablated)
    kept = after.keys() - {"total", "top_overlap"}
    assert {term for term in kept if before[term] != after[term]} == values
    assert gradients == {
        term
        for term in kept
        if not same(bags.gradients(full, before[term]), bags.gradients(ablated, after[term]))
    }


def test_no_graph_changes_the_molecular_side_only():
    full, ablated = build("full"), build("no_graph")
    ablated.load_state_dict(full.state_dict(), strict=False)
    before, after = terms_of(full), terms_of(ablated)
    unchanged = {term for term in TERMS - {"top_overlap"} if before[term] == after[term]}
    assert unchanged == {"nmp", "disentanglement"}


@pytest.mark.parametrize("name", ["full", *PAPER, *READERS])
def test_a_variant_reads_its_magnifications_only(name):
    model = build(name)
    expected = {
        "low_magnification": {"context_features"},
        "high_magnification": {"features"},
        "conference": {"features"},
    }.get(name, {"features", "context_features"})

    def loss_when_negated(field):
        return terms_of(model, edit=lambda b: replace(b, **{field: -getattr(b, field)}))["total"]

    usual = terms_of(model)["total"]
    assert {
        f for f in ("features", "context_features") if loss_when_negated(f) != usual
    } == expected


def test_added_magnifications_are_interchangeable_and_concatenated_ones_are_not():
    def swapped(bag):
        rows = np.arange(len(bag.features))
        return type(bag)(bag.context_features[bag.context_index], bag.features, rows)

    for name, interchangeable in (("added", True), ("concatenated", False)):
        model = build(name)
        assert same(terms_of(model), terms_of(model, edit=swapped)) == interchangeable


@pytest.mark.parametrize(
    ("name", "unread"),
    [
        ("no_histology_task", ["nmp"]),
        ("no_marker_tasks", MARKERS),
        ("diagnosis_only", [*MARKERS, "nmp"]),
    ],
)
def test_the_labels_of_a_dropped_task_are_not_read(name, unread):
    model, found = build(name), []
    for taught in (bags.targets(4), bags.targets(4, **{task: [0, 0, 1, 1] for task in unread})):
        model.model.prepare(taught.labels)
        found.append(bags.gradients(model, terms_of(model, taught)["total"]))
    assert same(*found)


@pytest.mark.parametrize("name", expand_ablations("baselines"))
def test_a_baseline_keeps_the_tiles_encoder_and_seed(name):
    changed = changed_settings(name)
    column = {"site_alone": "site", "grade_alone": "grade"}.get(name)
    assert changed["model.name"] == ("logistic" if column else name)
    assert changed.get("model.column") == column
    assert {key.split(".")[0] for key in changed} <= {"model", "training"}
    assert not changed.keys() & {"training.seed", "training.repeats", "model.magnification"}


@pytest.mark.parametrize("name", READERS)
def test_a_baseline_learns_every_task_with_its_own_terms_only(name):
    own = {"clam": {"instances"}, "logistic": {"penalty"}}.get(name, set())
    assert terms_of(build(name)).keys() == TASKS | own | {"total"}
