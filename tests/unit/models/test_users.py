import shutil

import numpy as np
import pytest
import torch

from slidegate.api import fit_bags
from slidegate.errors import InputError
from slidegate.features.bags import Bag
from slidegate.inference.evidence import tile_maps
from slidegate.models.classifier import Classifier
from slidegate.study.running_code import class_of
from slidegate.study.user_code import read_code
from tests.support.manual import ROOT

TEMPLATE = """
import torch
class Own(torch.nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.norm, self.head = torch.nn.BatchNorm1d(features), torch.nn.LazyLinear(outputs)
        self.tied, self.loose = self.head, torch.randn(features)
    def forward(self, bag):
        return {answer}
"""
TRAINING = {"epochs": 6, "learning_rate": 0.01, "feature_dropout": 0, "batch_size": 4}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bags(count=60, seed=0):
    """In a positive bag, the first tile stands out."""
    labels, found = np.arange(count) % 2, np.random.default_rng(seed).normal(size=(count, 5, 32))
    found[:, 0] += 3 * labels[:, None]
    return list(found), labels


def fitted(name, **arguments):
    return fit_bags(*bags(), model={"name": name, "arguments": arguments}, training=TRAINING)


@pytest.mark.parametrize(
    ("file", "name", "arguments"),
    [("my_mil.py", "MyMIL", {"hidden": "16"}), ("torchmil_wrapper.py", "TorchmilABMIL", {})],
)
def test_the_manuals_models_learn_and_show_where_they_look(tmp_path, file, name, arguments):
    source = shutil.copy(ROOT / "examples" / file, tmp_path)
    lines = (ROOT / "examples" / file).read_text().splitlines()
    assert len(lines) <= (20 if name == "MyMIL" else 14)
    assert "\n".join(lines[2:]) in (ROOT / "docs/extending.md").read_text()
    model, (unseen, labels) = fitted(f"{source}:{name}", **arguments), bags(seed=1)
    assert (model.predict(unseen) == labels).mean() > 0.85
    bag = Bag(unseen[1].astype(np.float32))
    maps = tile_maps([model.classifier.requires_grad_(False)], bag, {"label": "1"})
    assert [(m.kind, m.values.argmax()) for m in maps] == [("alone", 0), ("attention", 0)]


def test_lazy_tied_and_normalising_layers_are_trained_and_stored(tmp_path):
    (tmp_path / "own.py").write_text(TEMPLATE.format(answer="self.head(self.norm(bag).amax(0))"))
    trained = fitted("own.py:Own").classifier
    assert trained.model.network.norm.num_batches_tracked > 0
    trained.save(tmp_path / "weights")
    loaded = Classifier.load(trained.blueprint, tmp_path / "weights")
    assert torch.equal(loaded.model.network.head.weight, trained.model.network.head.weight.cpu())


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("self.head(bag)", r"the shape \(37, 2\) for a bag of 37 tiles. It must return 2 numbers"),
        ("self.head(bag).mean()", r"the shape \(\)"),
        ("{'logits': self.head(bag)}", "returned dict"),
        ("self.head(bag[0]), bag[0]", "a score for each tile"),
        ("self.haed(bag)", "Own failed in own.py, line 9. AttributeError"),
        ("self.head(bag[0]).detach()", "cannot learn"),
        ("self.head(self.norm(bag[:1]))", "more than 1 value per channel when training"),
        ("self.head(torch.nn.functional.dropout(bag[0]))", "two answers for one bag"),
        ("self.head(bag[0] * self.loose)", "once it is saved and loaded"),
        ("self.head(bag", "is not valid Python"),
    ],
)
def test_a_mistake_in_a_model_is_named(tmp_path, answer, message):
    (tmp_path / "own.py").write_text(TEMPLATE.format(answer=answer))
    with pytest.raises(InputError, match=message):
        fitted("own.py:Own")


def test_a_bag_model_gets_its_own_losses(tmp_path):
    (tmp_path / "own.py").write_text(
        "from slidegate.models.logistic import Logistic\nclass Own(Logistic): pass\n"
    )
    assert "train/penalty" in fitted("own.py:Own").history[-1]


@pytest.mark.parametrize("name", ["own.py:Own", "lab.own:Own"])
def test_two_versions_of_a_class_run_side_by_side_once_their_files_are_gone(
    tmp_path, monkeypatch, name
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab").mkdir()
    for path in ("own.py", "lab/own.py"):
        (tmp_path / path).write_text("from lab.parts import WIDTH\nclass Own:\n    width = WIDTH\n")
    if name.startswith("lab"):
        (tmp_path / "lab/__init__.py").touch()
    (tmp_path / "notes.py").write_text("Not Python, and not imported.")
    versions = []
    for width in (1, 2):
        (tmp_path / "lab/parts.py").write_text(f"import numpy\nWIDTH = {width}\n")
        versions.append(read_code(name, tmp_path))
    shutil.rmtree(tmp_path / "lab")
    assert [class_of(code).width for code in versions] == [1, 2]
    assert versions[0].libraries == {"numpy"}


def test_a_class_in_a_folder_may_import_from_its_package(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/layers.py").write_text("WIDTH = 3\n")
    (tmp_path / "models/net.py").write_text(
        "from .layers import WIDTH\nclass Own:\n    width = WIDTH\n"
    )
    assert class_of(read_code("models/net.py:Own", tmp_path)).width == 3
