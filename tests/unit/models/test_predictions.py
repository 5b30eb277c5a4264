"""What a slide's prediction may and may not depend on."""

import numpy as np
import pytest
import torch

from slidegate.features.bags import Bag
from slidegate.models.batch import Batch
from slidegate.models.classifier import Classifier, Standardiser
from slidegate.study.scheme import Scheme
from tests.support import bags

ORDERLESS = ["m3c2", "multi_attention", "abmil", "clam", "minet_max", "minet_mean", "logistic"]
MODELS = [*ORDERLESS, "transmil"]
BINARY = {"classes": ["no", "yes"], "blocks": 1}
AUXILIARY = {"disentanglement", "label_correlation", "confidence", "top_overlap"}


def glioma(**changes):
    return bags.SHALLOW.model_dump() | changes


def logits(model, slides, row=0):
    with torch.no_grad():
        return {task: values[row] for task, values in model.eval()(Batch.of(slides)).logits.items()}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("longest", [40, 300], ids=["padded", "bag by bag"])
def test_batch_mates_change_nothing(name, longest):
    model, slide = bags.classifier(name=name, dropout=0.3), bags.bag(11)
    together = logits(model, [bags.bag(longest), slide, bags.bag(2)], row=1)
    torch.testing.assert_close(together, logits(model, [slide]))


@pytest.mark.parametrize("name", ["m3c2", "clam"])
def test_batch_mates_change_no_auxiliary_term(name):
    model, slide = bags.classifier(name=name), bags.bag(21)
    alone = model(Batch.of([slide]), bags.targets(1)).terms
    together = model(Batch.of([slide, bags.bag(40), bags.bag(2)]), bags.targets(3)).terms
    assert alone
    torch.testing.assert_close({term: values[:1] for term, values in together.items()}, alone)


@pytest.mark.parametrize("name", ORDERLESS)
def test_the_order_of_tiles_changes_nothing_but_their_pairing_does(name):
    model, slide = bags.classifier(name=name), bags.bag(23)
    order, others = (np.random.default_rng(0).permutation(size) for size in (23, 6))
    context, index = slide.context_features[others], others.argsort()[slide.context_index]
    expected = logits(model, [slide])
    shuffled = logits(model, [Bag(slide.features[order], context, index[order])])
    mispaired = logits(model, [Bag(slide.features, context, slide.context_index)])
    torch.testing.assert_close(shuffled, expected)
    assert not torch.allclose(mispaired["idh"], expected["idh"])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sizes", [(1,), (1, 2, 9, 1)])
def test_bags_of_one_tile_give_finite_gradients(name, sizes):
    model = bags.classifier(name=name)
    loss = bags.loss_terms(model, bags.batch(*sizes), bags.targets(len(sizes)))["total"]
    norm = torch.cat([value.flatten() for value in bags.gradients(model, loss).values()]).norm()
    assert 0 < norm < 1e3


def test_a_bag_of_identical_tiles_gives_the_dcc_loss_no_huge_gradient():
    model, one = bags.classifier(), bags.bag(1)
    slides = [
        Bag(one.features.repeat(size, axis=0), one.context_features, np.zeros(size, dtype=int))
        for size in (6, 7, 10, 13)
    ]
    loss = bags.loss_terms(model, Batch.of(slides), bags.targets(4))["confidence"]
    assert max(value.norm() for value in bags.gradients(model, loss).values()) < 10


@pytest.mark.parametrize(
    ("scheme", "auxiliary"),
    [
        ({"tasks": {"lmp1": BINARY}}, set()),
        ({"tasks": {"type": {"classes": ["a", "b", "c"], "role": "histology"}}}, set()),
        (glioma(tasks=glioma()["tasks"] | {"mgmt": BINARY}), AUXILIARY),
        (glioma(skip=["diagnosis"]), AUXILIARY),
        (glioma(skip=["nmp"]), {"label_correlation"}),
        (glioma(skip=["codel", "cdkn"]), AUXILIARY - {"label_correlation"}),
        (glioma(skip=["idh", "codel", "cdkn"]), set()),
    ],
    ids=["marker", "histology", "mgmt", "no diagnosis", "no nmp", "idh only", "no markers"],
)
def test_other_schemes_train_save_and_load(scheme, auxiliary, tmp_path):
    scheme = Scheme.model_validate(scheme)
    model = bags.classifier(scheme)
    terms = bags.loss_terms(model, bags.batch(5, 8, 3, 6), bags.targets(4, scheme))
    assert terms.keys() == {*scheme.learnt, *auxiliary, "total"}
    assert all(
        g.any() and g.isfinite().all() for g in bags.gradients(model, terms["total"]).values()
    )

    model.save(tmp_path / "weights")
    loaded = logits(Classifier.load(model.blueprint, tmp_path / "weights"), [bags.bag(5)])
    torch.testing.assert_close(loaded, logits(model, [bags.bag(5)]), rtol=0, atol=0)
    assert {t: len(v) for t, v in loaded.items()} == {
        name: len(task.classes) for name, task in scheme.learnt.items()
    }


def test_glioma_has_the_papers_depths():
    stages = bags.classifier(bags.GLIOMA).model.stages
    depths = {task: len(stages.of(task).blocks) for task in stages.tasks}
    assert depths == {"idh": 3, "codel": 2, "cdkn": 2, "nmp": 3}


def test_features_are_standardised_but_a_constant_one_is_not_blown_up():
    standardiser = Standardiser(2)
    standardiser.fit([torch.tensor([[1.0, 7]]), torch.tensor([[5.0, 7], [1, 7], [5, 7]])])
    assert standardiser(torch.tensor([[5.0, 8]]))[0].tolist() == pytest.approx([1, 20])
