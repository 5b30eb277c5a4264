import pytest

from slidegate.errors import InputError
from slidegate.study.loading import load_study

SLIDES = "cohorts: {a: {role: internal, table: t.csv, slides: slides}}\n"
FEATURES = "cohorts: {a: {role: internal, table: t.csv, features: h5}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "study.yaml").write_text(f"name: s\nlabels: who2021-glioma\n{text}")
        return load_study(tmp_path / "study.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLIDES + "model: {name: abmil, pooling: mean}", "model.pooling changes nothing in abmil"),
        (SLIDES + "model: {name: logistic, width: 64}", "model.width changes nothing in logistic"),
        (SLIDES + "model: {penalty: 1}", "model.penalty changes nothing in m3c2"),
        (SLIDES + "model: {fusion: add, disentanglement: 2}", "in m3c2 with fusion: add"),
        (
            SLIDES + "model: {name: abmil}\nablations: paper",
            "no_graph: model.graph_alpha",
        ),
        (FEATURES + "tiles: {stain: macenko}", "tiles.stain changes nothing in imported features"),
        (FEATURES + "encoder: {weights: w.bin}", "encoder.weights changes nothing"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_setting_may_serve_an_ablation_alone(load):
    study = load(SLIDES + "model: {name: abmil, pooling: mean}\nablations: {b: {model.name: m3c2}}")
    assert study.variants()["b"].model.pooling == "mean"


def test_trying_another_model_leaves_the_first_ones_settings_behind(load):
    text = SLIDES + "model: {width: 64, pooling: mean}"
    model = load(text, "model.name=abmil").model
    assert (model.width, model.pooling) == (64, "attention")
    with pytest.raises(InputError, match=r"model\.pooling changes nothing"):
        load(text, "model.name=abmil", "model.pooling=mean")


def test_imported_features_have_no_default_encoder(load):
    assert load(FEATURES).encoder.name == "imported"
    assert load(FEATURES + "encoder: resnet50").encoder.name == "resnet50"
    assert load(SLIDES).encoder.name == "resnet50"
