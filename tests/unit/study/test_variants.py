import pytest

from slidegate.errors import InputError
from slidegate.study.learning import Encoder
from slidegate.study.loading import load_study
from tests.support.tables import small_study


def variants(folder, **settings):
    return small_study(folder).make("patient\nP1\n", study=settings).settings.variants()


def test_each_variant_is_searched_over_the_keys_that_it_reads_and_does_not_set(tmp_path):
    search = {"training": {"learning_rate": [0.1, 0.2]}, "model.width": [64, 128]}
    ablations = {"linear": {"model.name": "logistic"}, "slow": {"training.learning_rate": 0.001}}
    found = variants(tmp_path, search=search, ablations=ablations)
    assert [name for name in found if not name.startswith("full")] == [
        *("linear (learning_rate 0.1)", "linear (learning_rate 0.2)"),
        *("slow (width 64)", "slow (width 128)"),
    ]
    assert len(found) == 8
    point = found["full (learning_rate 0.2, width 64)"]
    assert (point.training.learning_rate, point.model.width) == (0.2, 64)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"model.widht": [64]}, "search: model: unknown key 'widht'. Did you mean 'width'"),
        ({"model.width": [65]}, "search: model.width"),
        ({"split.seed": [1, 2]}, "unknown key 'split'"),
        ({"model.penalty": [1, 2]}, "model.penalty changes nothing"),
        ({"model.width": []}, "at least 1 item"),
        ({"training.seed": list(range(20)), "training.epochs": list(range(1, 21))}, "400 points"),
    ],
)
def test_a_search_that_cannot_work_is_refused(tmp_path, search, message):
    with pytest.raises(InputError, match=message):
        variants(tmp_path, search=search)


def test_arguments_stay_with_the_class_that_they_were_given_for(tmp_path):
    (tmp_path / "own.py").write_text("class A: pass\nclass B: pass\n")
    model = {"name": "own.py:A", "arguments": {"sizes": [1, 2.5], "gated": True, "site": "06"}}
    found = variants(tmp_path, model=model, ablations={"b": {"model.name": "own.py:B"}})
    assert (found["full"].model.arguments, found["b"].model.arguments) == (model["arguments"], {})
    overridden = load_study(tmp_path / "study.yaml", ["model.name=own.py:B"])
    assert overridden.model.arguments == {}


def test_another_encoder_gets_its_own_weights_and_normalisation(tmp_path):
    encoder = {"name": "h-optimus-0", "weights": "w.bin", "mean": [0.5] * 3, "views": 2}
    found = variants(tmp_path, encoder=encoder, ablations={"b": {"encoder.name": "h-optimus-1"}})
    assert found["b"].encoder == Encoder(name="h-optimus-1", views=2)
