"""The LMP1 demo, from patch folders to a champion that carries its tissue classifier."""

import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from slidegate.backends.pyfunc import mlflow_settings_kept
from slidegate.slides.writing import write_slide
from tests.support.studies import registry, slidegate

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lmp1") / "demo"
    ablations = "{all_tissue: {tiles.keep: tissue}}"
    return folder, slidegate("demo", folder, "--preset", "lmp1", "--json", ablations=ablations).json


def test_both_models_are_registered_and_the_folds_are_reported(demo):
    folder, result = demo
    assert result["gate"]["verdict"]["outcome"] == "pass"
    (classifier,) = registry(folder).search_model_versions("name = 'synthetic-lmp1-tissue'")
    run = registry(folder).get_run(classifier.run_id)
    assert run.data.metrics["test/accuracy"] > 0.9
    assert run.data.params["training.learning_rate"] == "0.001"

    patients = pd.read_csv(folder / "reports/comparison/patients.csv")
    own = patients.query("cohort == 'internal test' and variant == 'full'")
    accuracies = (own["lmp1"] == own["true_lmp1"]).groupby(own["fold"]).mean()
    spread = result["comparison"]["cohorts"]["internal test"][0]["over_folds"]["lmp1"]["accuracy"]
    assert len(accuracies) == 3
    assert spread == pytest.approx({"mean": accuracies.mean(), "deviation": accuracies.std()})
    tiles = pd.read_csv(folder / "data/features.csv").groupby("features", sort=False)["tiles"].sum()
    assert 0.3 < tiles.iloc[0] / tiles.iloc[1] < 0.9


def test_the_champion_finds_the_tumour_itself_and_scores_no_slide_without(demo, tmp_path):
    folder, _ = demo
    stroma = [np.array(Image.open(p)) for p in sorted(folder.glob("synthetic/patches/STR/*"))[:4]]
    write_slide(tmp_path / "clean.svs", np.hstack(stroma), 0.5)
    slide = folder / "synthetic/external/SYNTHETIC-EXT-003-A.svs"
    version = registry(folder).get_model_version_by_alias("synthetic-lmp1", "champion")
    assert list((folder / "mlartifacts/models" / version.source[8:]).rglob("tissue.safetensors"))
    slidegate("predict", folder, slide, tmp_path / "clean.svs", "--out", tmp_path / "out")
    table, gated = (
        pd.read_csv(path / "predictions.csv", index_col="slide_id")
        for path in (tmp_path / "out", folder / "reports/gate")
    )
    assert table["status"].to_dict() == {slide.stem: "ok", "clean": "no_tumour"}
    assert pd.isna(table.loc["clean", "lmp1_positive"])
    assert table.loc[slide.stem, "lmp1_positive"] == pytest.approx(
        gated.loc[slide.stem, "lmp1_positive"], abs=1e-3
    )


def test_another_study_reuses_the_registered_classifier(demo, tmp_path):
    folder, _ = demo
    settings = yaml.safe_load((folder / "study.yaml").read_text())
    uri, model = f"sqlite:///{folder / 'mlflow.db'}", "models:/synthetic-lmp1-tissue/1"
    settings |= {"name": "second", "mlflow": uri, "tissue": {"model": model}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(settings))
    assert slidegate("tissue", tmp_path, "--json").json["model"] == model
    ours, theirs = (path / "reports/tissue/model/tissue.safetensors" for path in (tmp_path, folder))
    assert ours.read_bytes() == theirs.read_bytes()
    assert "would misread" in slidegate("tissue", tmp_path, expect=2, tiles__mpp=0.5).err

    patches = [next(folder.glob(f"synthetic/patches/{name}/*")) for name in ("STR", "TUM")]
    tiles = np.array([Image.open(patch).reduce(2) for patch in patches])
    with mlflow_settings_kept():
        mlflow.set_tracking_uri(uri)
        mlflow.set_registry_uri(uri)
        chances = mlflow.pyfunc.load_model(model).predict(tiles)
    assert list(chances.idxmax(axis=1)) == ["STR", "TUM"]


def test_patches_cut_from_an_external_slide_are_a_leak(demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "demo")
    assert "may share their slides" in slidegate("tissue", folder).out.replace("\n", " ")
    # The classifier's list of patches, as if one of them had this name.
    (listed,) = folder.glob("mlartifacts/*/artifacts/patches.csv")
    patches = pd.read_csv(listed)
    patches.loc[patches["part"].eq("train").idxmax(), "path"] = "TUM/SYNTHETIC-EXT-003-A_x4.png"
    patches.to_csv(listed, index=False)
    shutil.rmtree(folder / "reports/gate")
    verdict = slidegate("gate", folder, "--json", expect=3).json["verdict"]
    assert verdict["outcome"] == "fail"
    assert any("patches of 1 external patients" in note for note in verdict["notes"])
