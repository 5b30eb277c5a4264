"""A second candidate meets the champion, and the champion meets a new cohort."""

import shutil

import pandas as pd
import pytest
import yaml

from slidegate.api import open_study
from slidegate.cohorts.tables import load_csv, save_csv
from slidegate.demo.cohort import draw_cohort
from slidegate.errors import NotPassedError
from slidegate.steps.context import open_context
from slidegate.steps.release.gate import gate
from slidegate.steps.release.promote import promote
from slidegate.steps.release.results import GateResult
from slidegate.study.workspace import Workspace
from tests.support.browser import chromium_page
from tests.support.studies import SLIDE_SIZE, champion_of, registry, slidegate


def model_of(study):
    return next(study.glob("mlartifacts/models/*/artifacts"))


def test_the_version_holds_its_verdict_and_a_card_without_patients(first_run):
    version = registry(first_run.study).get_model_version("small", "1")
    assert version.tags["models_scored.external"] == "1"
    card = (model_of(first_run.study) / "model-card.md").read_text()
    rule = first_run.result["gate"]["verdict"]["rules"][0]
    for text in (card, version.description):
        assert "For research use, not for diagnosis" in text
        assert first_run.result["sweep"]["data_version"] in text
        numbers = f"estimate {rule['estimate']:.3f}, bound {rule['bound']:.3f} (95%), 32 patients"
        assert f"{rule['rule']}: {numbers}. Pass." in text
        assert "trained or tuned on 36 of 45 slides, from 32 patients" in text
    assert "| patients | 32 | 32 |" in card
    assert "SYNTHETIC" not in card


@pytest.mark.long
def test_a_worse_candidate_is_refused_then_forced_then_rolled_back(first_run, study, ray_address):
    shutil.rmtree(study / "data/features")  # The champion's bags too must be made anew.
    worse = {"tiles__mpp": 4, "training__epochs": 1, "compute__address": ray_address}
    result = slidegate("gate", study, "--json", expect=3, **worse).json
    floors, duels = result["verdict"]["rules"][:2], result["verdict"]["rules"][2:]
    champions = first_run.result["gate"]["verdict"]["rules"]
    for own, duel, champion in zip(floors, duels, champions, strict=True):
        assert duel["estimate"] == pytest.approx(own["estimate"] - champion["estimate"], abs=0.005)
    assert duels[1]["outcome"] == "fail"
    assert (result["challenged"], result["models_scored"]) == (1, {"external": 2})

    assert "its verdict is fail" in slidegate("promote", study, expect=3).err
    assert "needs a --reason" in slidegate("promote", study, "--force", expect=2).err
    assert champion_of(study) == 1
    assert "forced" in slidegate("promote", study, "--force", "--reason", "A trial.").out
    assert champion_of(study) == 2
    assert slidegate("rollback", study, "--json").json["version"] == champion_of(study) == 1


def test_what_was_rolled_back_is_not_promoted_again_by_itself(study):
    registry(study).set_model_version_tag("small", "1", "rolled_back", "true")
    result = open_study(study).step("gate")
    assert (result.verdict.outcome, result.promote_now) == ("pass", False)


@pytest.mark.parametrize("leak", ["patient", "renamed copy"])
def test_a_leak_that_got_past_the_audit_is_refused(study, leak):
    workspace = Workspace.at(study)
    index, labels = load_csv(workspace.feature_index), load_csv(workspace.labels)
    splits = load_csv(workspace.splits)
    trained = labels["patient_id"] == splits.loc[splits["part"] == "train", "patient_id"].iloc[0]
    external = labels.index[labels["cohort"] == "external"][-1]
    if leak == "patient":
        labels.loc[external, "patient_id"] = labels.loc[trained, "patient_id"].iloc[0].lower()
    else:
        index.loc[external, "slide_checksum"] = index.loc[trained, "slide_checksum"].iloc[0]
    save_csv(labels, workspace.labels)
    save_csv(index, workspace.feature_index)
    with open_context(settings := open_study(study).settings, workspace) as context:
        gate(context)
    verdict = GateResult.read(workspace).verdict
    with pytest.raises(NotPassedError, match="verdict is fail"):
        promote(settings, workspace, version=1)
    assert verdict.outcome == "fail"
    assert "tuned on 1 of the external patients" in verdict.reasons[0]
    assert list(load_csv(study / "reports/gate/predictions.csv")["seen"]).count("True") == 1


@pytest.mark.long
def test_evaluate_scores_a_foreign_model_and_leaves_out_what_it_knows(
    first_run, tmp_path, ray_address
):
    model = shutil.copytree(model_of(first_run.study), tmp_path / "their model")
    own = tmp_path / "own"
    draw_cohort(own, "external", patients=24, size=SLIDE_SIZE)
    splits = load_csv(first_run.study / "data/splits.csv")
    copied, named = splits.loc[splits["part"] == "train", "patient_id"][:2]
    shutil.copy(first_run.slides / f"internal/{copied}-A.svs", own / "external/copy.svs")
    table = pd.read_csv(own / "external.csv").drop(columns="NMP")
    table.loc[len(table)] = ["<script>x</script>", "copy", "WT", "non-codel", 0]
    table["Patient ID"] = table["Patient ID"].replace("SYNTHETIC-EXT-001", named)
    table.to_csv(own / "external.csv", index=False)
    cohort = {"role": "external", "table": "external.csv", "slides": "external"}
    settings = {"name": "ours", "labels": "who2021-glioma", "cohorts": {"hospital": cohort}}
    (own / "study.yaml").write_text(yaml.safe_dump(settings))

    done = slidegate("evaluate", own, "--model", model, "--json", compute__address=ray_address)
    result = done.json["cohorts"]["hospital"]
    assert (result["patients"], result["seen_patients"]) == (24, ["<script>x</script>"])
    assert "patients whose ids are private" in done.json["warnings"][-1]
    assert not (own / "mlflow.db").exists()
    maker = f"sqlite:///{first_run.study / 'mlflow.db'}"
    done = slidegate("evaluate", own, "--model", model, "--json", mlflow=maker)
    result = done.json["cohorts"]["hospital"]
    assert (result["patients"], result["seen_patients"]) == (23, ["<script>x</script>", named])
    assert result["auroc"]["codel"]["value"] > 0.8
    assert result["auroc"]["nmp"]["value"] is None
    assert not (own / "trials").exists()
    ours, gated = (
        pd.read_csv(path / "predictions.csv", index_col="slide_id")["idh_mutant"]
        for path in (own / "reports/evaluation", first_run.study / "reports/gate")
    )
    ours = ours.drop("copy")
    assert list(ours) == pytest.approx(list(gated[ours.index]), abs=1e-3)
    with chromium_page() as page:
        page.goto((own / "reports/evaluation/report.html").as_uri())
        assert "left out of the metrics: <script>x</script>" in page.inner_text("body")
        assert page.get_by_alt_text("Distance").evaluate("image => image.naturalWidth") > 0
        assert page.locator("script").count() == 0
