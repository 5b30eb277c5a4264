"""A lab's own model, features, outlines and predictions, through the whole road."""

import json
import shlex
import shutil
import subprocess

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from slidegate.api import load_model
from slidegate.demo.cohort import draw_cohort
from slidegate.errors import InputError
from tests.support.feature_study import FeatureStudy
from tests.support.manual import ROOT, blocks
from tests.support.outlines import box, geojson
from tests.support.studies import SLIDEGATE, bag_times, opened, replace_in, runs_of, slidegate

pytestmark = pytest.mark.long


def edit(study, change):
    settings = yaml.safe_load((study / "study.yaml").read_text())
    change(settings)
    (study / "study.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


def test_the_tutorials_commands_run(tmp_path):
    tables = []
    for role, hospital in (("internal", "North"), ("external", "South")):
        draw_cohort(tmp_path / "slides", role, patients=48, size=(704, 512))
        table = pd.read_csv(tmp_path / f"slides/{role}.csv").assign(Hospital=hospital)
        tables.append(table.rename(columns={"Patient ID": "Patient", "Slide ID": "Slide"}))
    pd.concat(tables).to_excel(tmp_path / "cases.xlsx", index=False)
    (tmp_path / "new-slides").mkdir()
    shutil.copy(
        tmp_path / "slides/external/SYNTHETIC-EXT-001-A.svs", tmp_path / "new-slides/new.svs"
    )
    for block in blocks("sh", [ROOT / "docs/tutorial.md"]):
        words = [SLIDEGATE, *shlex.split(block)[1:]]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
    truth = tables[1].set_index("Slide").loc["SYNTHETIC-EXT-001-A", "IDH status"]
    assert pd.read_csv(tmp_path / "predictions/predictions.csv")["idh_status"][0] == truth.lower()
    for name in ("predictions/predictions.html", "my-study/reports/comparison/report.html"):
        assert (tmp_path / name).exists()


@pytest.mark.parametrize("kind", ["bags", "vectors"])
def test_feature_files_go_from_init_to_a_verdict(tmp_path, ray_address, kind):
    random, labels = np.random.default_rng(0), np.arange(160) % 2
    (tmp_path / "features").mkdir()
    for n, label in enumerate(labels):
        values = random.normal(label, size=(20, 24) if kind == "bags" else 24).astype("f")
        if kind == "bags":
            torch.save(torch.tensor(values), tmp_path / f"features/s{n}.pt")
        else:
            with h5py.File(tmp_path / f"features/s{n}.h5", "w") as file:
                file.create_dataset("features", data=values).attrs["encoder"] = "titan"
    table = {"case_id": [f"TCGA-AB-{n:04}" for n in range(160)], "MSI": labels}
    table |= {"slide_id": [f"s{n}.svs" for n in range(160)], "centre": np.arange(160) // 100}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    options = ["--table", tmp_path / "t.csv", "--slides", tmp_path / "features"]
    options += ["--encoder", "phikon", "--tile-um", 112] if kind == "bags" else []
    slidegate("init", tmp_path / "study", *options, "--hold-out", "centre=1")
    gate = opened(tmp_path / "study").run().gate
    assert (gate.verdict.outcome, gate.champion) == ("pass", 1)
    notes = " ".join(gate.verdict.notes)
    assert ("pretrained on TCGA, where 60 patients" in notes) == (kind == "bags")
    model = opened(tmp_path / "study").champion()
    files = sorted(tmp_path.glob("features/s10[01].*"))
    assert list(model.predict(files, out=tmp_path / "out").slides["msi"]) == ["0", "1"]


def test_a_users_model_is_compared_promoted_and_sent_elsewhere(
    first_run, study, tmp_path, ray_address
):
    for name in ("mlflow.db", "mlartifacts", "attempts"):
        subprocess.run(["rm", "-r", study / name], check=True)
    source = study / "my_mil.py"
    shutil.copy(ROOT / "examples/my_mil.py", source)
    own = {"model": {"name": "my_mil.py:MyMIL", "arguments": {"hidden": 32}}}
    own["ablations"] = {
        "weak": {"model.name": "abmil", "training": {"epochs": 1, "learning_rate": 1e-6}}
    }
    edit(study, lambda settings: settings.update(own))
    result, bags = opened(study).run(), bag_times(study)
    assert (result.gate.candidate, result.gate.champion) == ("full", 1)
    assert result.comparison.cohorts["external"][1].conclusion == "worse"

    replace_in(source, "nn.Tanh()", "nn.GELU()")
    makes = {state.step: state.makes for state in opened(study).plan().steps if state.makes}
    assert (makes["train"], "embed" in makes) == ({"trials": ["full"]}, False)
    result = opened(study).run()
    assert (result.sweep.trained, result.gate.challenged, bag_times(study)) == (1, 1, bags)

    champion = opened(study).champion()
    stored = next(
        p
        for p in study.glob("mlartifacts/models/*/artifacts")
        if "Tanh" in (p / "artifacts/model/model.json").read_text()
    )
    model = shutil.copytree(stored, tmp_path / "their model")
    slide = min(first_run.slides.glob("external/*"))
    expected = opened(study).model("models:/small/1").predict(slide).slides["idh_mutant"][0]
    champion.close()
    source.unlink()
    assert "there is no file" in opened(study).plan().error
    assert opened(study).champion().predict(slide).slides["status"][0] == "ok"
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(first_run.study / "study.yaml", elsewhere)
    words = ["predict", elsewhere, slide, "--model", model, "--out", tmp_path / "out"]
    assert "--trust-code" in slidegate(*words, expect=2).err
    assert "--trust-code" in slidegate("evaluate", elsewhere, "--model", model, expect=2).err
    with pytest.raises(InputError, match="carries Python code"):
        load_model(model)
    slidegate(*words, "--trust-code")
    assert pd.read_csv(tmp_path / "out/predictions.csv")["idh_mutant"][0] == pytest.approx(expected)
    (maps,) = (tmp_path / "out").rglob("*.geojson")
    assert (
        "model: attention"
        in json.loads(maps.read_text())["features"][0]["properties"]["measurements"]
    )


def test_a_wrong_shape_is_refused_before_any_slide_is_embedded(study, ray_address):
    shutil.rmtree(study / "data/features")
    source = shutil.copy(ROOT / "examples/my_mil.py", study)
    replace_in(study / "my_mil.py", "Linear(hidden, outputs)", "Linear(hidden, 1)")
    with pytest.raises(InputError, match=r"shape \(1,\).*must return 12 numbers"):
        opened(study, model__name=f"{source}:MyMIL").run()
    assert not bag_times(study)


def test_only_a_searchs_winner_meets_the_external_cohort_beside_another_tool(tmp_path, ray_address):
    study = FeatureStudy(tmp_path, signal=3)
    study.settings |= {"model": {"name": "abmil", "width": 32}, "predictions": {"theirs": "p.csv"}}
    study.settings["search"] = {"training.learning_rate": [1e-7, 0.003, 1e-6]}
    table = study.table("external")
    theirs = table.assign(lmp1_positive=np.where(table.index % 5, table["lmp1"], 0.5))
    theirs[["patient", "lmp1_positive"]].to_csv(
        tmp_path / "p.csv", sep=";", decimal=",", index=False
    )
    result = study.opened().run()
    assert result.sweep.points == {"full": "full (learning_rate 0.003)"}
    assert (result.gate.champion, result.gate.models_scored) == (1, {"external": 1})
    assert len(list(tmp_path.glob("trials/*/external-*.csv"))) == 1
    variants = [run.data for run in runs_of(tmp_path) if run.data.tags["kind"] == "variant"]
    scored = [v.params["training.learning_rate"] for v in variants if "test/auroc" in v.metrics]
    assert (len(variants), scored) == (3, ["0.003"])
    row = result.comparison.cohorts["external"][1]
    assert (row.variant, row.mean_auroc.value) == (
        "theirs",
        pytest.approx(1 - 7 * 37 / 2 / 35 / 185),
    )
    assert set(study.opened().predictions()["variant"]) == {"full", "theirs"}
    assert not any(state.is_due for state in study.opened().plan().steps)


def test_outlines_are_versioned_embedded_and_asked_for_by_the_model(
    first_run, study, tmp_path, ray_address
):
    outlines, slides = study / "outlines", sorted(first_run.slides.glob("*/*.svs"))
    outlines.mkdir()
    for slide in slides[1:]:
        (outlines / f"{slide.stem}.geojson").write_text(geojson(("Tumor", box(0, 0, 384, 512))))
    regions = {"regions": {"path": "outlines", "keep": "Tumor"}}
    edit(
        study, lambda settings: [cohort.update(regions) for cohort in settings["cohorts"].values()]
    )
    first = opened(study).run()
    bags = opened(study).bags().set_index("slide_id")
    assert bags["status"].value_counts().to_dict() == {"ok": len(slides) - 1, "no_outline": 1}
    with h5py.File(bags.loc[slides[1].stem, "path"]) as bag:
        assert bag["coords"][:, 0].max() == 256

    opened(study).promote(force="A test.")
    model = opened(study).champion()
    with pytest.raises(InputError, match="trained within outlines"):
        model.predict(slides[:2])
    table = model.predict(slides[:2], regions=outlines).slides
    gated = pd.read_csv(study / "reports/gate/predictions.csv", index_col="slide_id")
    assert list(table["status"]) == ["no_outline", "ok"]
    assert table["idh_mutant"][1] == pytest.approx(
        gated.loc[slides[1].stem, "idh_mutant"], abs=1e-3
    )
    assert list(model.predict(slides[:1], all_tissue=True).slides["status"]) == ["ok"]

    changed = outlines / f"{slides[1].stem}.geojson"
    changed.write_text(geojson(("Tumor", box(0, 0, 640, 512))))
    makes = {state.step: state.makes for state in opened(study).plan().steps}
    assert makes["embed"] == {"bags": [slides[1].stem]}
    assert opened(study).step("split").data_version != first.sweep.data_version
    restored = opened(study).restore(first.sweep.run_id)
    assert restored.step("train").trained == 0
