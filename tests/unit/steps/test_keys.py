"""A key covers all that changes a result, and nothing else."""

from pathlib import Path

import pandas as pd
import pytest

from slidegate import models, training
from slidegate.models.catalogue import MODELS, SHARED_SOURCES, entry_of
from slidegate.steps import keys
from slidegate.steps.receipts import NOT_MADE, Receipt
from slidegate.steps.table import STEPS, steps_through
from slidegate.study.learning import MODEL_NAMES
from slidegate.study.loading import load_study
from slidegate.study.setup import PRESETS, STAGES
from tools.dvc_stages import stages

SLIDES = pd.DataFrame({"part": ["train", "validation", "test"]}).assign(
    patient_id=list("PQR"), slide_id=list("pqr"), input_key=list("123")
)
SLIDES[[f"true_{task}" for task in load_study(PRESETS["glioma"]).labels.tasks]] = "x"


def trial_key(*overrides, slides=SLIDES, variant="full"):
    study = load_study(PRESETS["glioma"], overrides)
    return keys.trial(study.variants()[variant], study.labels, slides, "features")


@pytest.mark.parametrize(
    ("override", "matters"),
    [
        ("training.seed=1", True),
        ("model.pooling=mean", True),
        ("encoder.views=2", True),
        ("labels.tasks.idh.weight=2", True),
        ("labels.tasks.idh.columns=IDH1", False),
        ("compute.cache_gb=1", False),
        ("gate.0.at_least=0.9", False),
        ("name=other", False),
    ],
)
def test_which_settings_decide_a_trial(override, matters):
    assert (trial_key(override) != trial_key()) == matters


def test_a_setting_of_one_model_does_not_retrain_another():
    ablation = "ablations={abmil: {model.name: abmil}}"
    before = trial_key(ablation, variant="abmil")
    assert trial_key(ablation, "model.pooling=mean", variant="abmil") == before


@pytest.mark.parametrize("column", ["patient_id", "slide_id", "input_key", "true_idh"])
@pytest.mark.parametrize("row", range(3))
def test_a_trial_depends_on_its_training_and_validation_slides_alone(column, row):
    changed = SLIDES.copy()
    changed.loc[row, column] = "other"
    assert (trial_key(slides=changed) == trial_key()) == (changed.loc[row, "part"] == "test")


def test_the_order_of_the_tasks_counts_since_heads_are_stored_in_it():
    study = load_study(PRESETS["glioma"])
    turned = study.labels.model_copy(update={"tasks": dict(reversed(study.labels.tasks.items()))})
    assert keys.trial(study.variants()["full"], turned, SLIDES, "features") != trial_key()


def test_every_file_of_the_models_and_the_loop_is_in_some_key():
    def names(package):
        return {path.name for path in Path(package.__file__).parent.glob("[!_]*")}

    listed = {
        name for model in (*MODELS.values(), entry_of("own.py:Own")) for name in model.sources
    }
    assert names(models) - listed - set(SHARED_SOURCES) == {"catalogue.py", "tissue.py"}
    outside = {"arrays.py", "checkpoints.py", "tissue", "trials.py"}
    assert names(training) - {Path(path).name for path in keys._LOOP} == outside
    assert MODELS.keys() == set(MODEL_NAMES)


def test_each_step_stands_after_those_that_it_reads():
    order = list(STEPS)
    assert all(order.index(a) < order.index(name) for name in order for a in STEPS[name].after)
    study = load_study(PRESETS["lmp1"])
    assert [s.name for s in steps_through("embed", study)] == [
        "version",
        "validate",
        "tissue",
        "embed",
    ]


def test_dvc_yaml_is_that_of_the_table():
    assert STAGES.read_text() == stages(), "Run `make docs`."


def test_a_receipt_names_what_has_changed(tmp_path):
    receipt, result = Receipt(tmp_path / "receipt.json", tmp_path), tmp_path / "result.csv"
    inputs = {"the labels": "1", "the code": "2"}
    result.write_text("a,b")
    receipt.write(inputs, [result])
    assert receipt.objections(inputs) == []
    assert receipt.objections(inputs | {"the code": "3"}) == ["changed: the code"]
    assert receipt.objections(inputs | {"a new one": "3"}) == ["changed: its inputs"]
    result.write_text("a,c")
    assert receipt.objections(inputs) == ["missing or altered: result.csv"]
    for damage in ("", "[]", '{"inputs": {}}'):
        receipt.path.write_text(damage)
        assert receipt.objections(inputs) == [NOT_MADE]
